"""Starting and ending a Weights & Biases run that is told nothing of the machine. Imports no Lightning."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from inr.errors import InrError
from inr.runtime.messages import one_line
from inr.runtime.options import Options
from inr.runtime.surroundings import environment

_OR_OFFLINE = "or add --tracking.offline to keep the run on this machine"
_SETTINGS: dict[str, Any] = {
    # By default a run has the host's name, the command line with its paths, the terminal's output, the git remote and
    # commit, the installed packages and the hardware.
    **dict.fromkeys(("host", "docker"), ""),
    **dict.fromkeys(("program", "program_abspath", "program_relpath"), "inr"),
    **dict.fromkeys(("save_code", "x_save_requirements"), False),
    **dict.fromkeys(("disable_git", "disable_code", "disable_job_creation", "label_disable"), True),
    **dict.fromkeys(("x_disable_meta", "x_disable_stats", "x_disable_machine_info", "quiet"), True),
    "console": "off",
    "init_timeout": 30,
    "finish_timeout": 300,  # What is not sent by then stays for `wandb sync`.
}
_SHARED_FOLDER = "/var/tmp"
"""Unlike the home folder or TMPDIR, its name says nothing of the user, and it outlasts a restart."""
_USED_IDS: set[str] = set()
_STAGED: dict[str, str] = {}
"""For each online run's id, the folder from which its artifact is sent."""
_Path = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)]


class TrackingOptions(Options):
    """Where the curves go. All but `csv` take effect only with `wandb`."""

    csv: _Path | None = Field(None, description="Write the curves to this .csv file, or into this folder.")
    project: str | None = Field(None, description="The W&B project; by default WANDB_PROJECT, or inr.")
    entity: str | None = Field(None, description="The W&B user or team.")
    group: str | None = Field(None, description="The W&B group of the run.")
    name: str | None = Field(None, description="The run's name, in which {output} stands for the output's file name.")
    offline: bool = Field(False, description="Keep the run on this machine, for `wandb sync`. Needs no login.")
    dir: _Path | None = Field(None, description="Where W&B makes its folder; by default WANDB_DIR, or here.")
    media: bool = Field(True, description="Send W&B pictures and the fitted file; if false, only numbers.")


@contextlib.contextmanager
def client(options: TrackingOptions) -> Iterator[Any]:
    """The wandb module, with a login if it needs one. Its helper process lasts as long as the outermost block."""
    ours = "WANDB_SERVICE" not in os.environ
    # Error reports hold tracebacks, and so paths.
    with environment(WANDB_ERROR_REPORTING=os.environ.get("WANDB_ERROR_REPORTING", "false")):
        import wandb

        try:
            with _refusals():
                mode = wandb.setup(wandb.Settings(mode="offline") if options.offline and ours else None).settings.mode
                online = not options.offline and mode in ("online", "run", "shared") and wandb.run is None
                if online and not wandb.login(prompt=False, verify=False):
                    raise InrError(f"W&B needs a login: run `wandb login` or set WANDB_API_KEY, {_OR_OFFLINE}")
            yield wandb
        finally:
            if ours:
                with contextlib.suppress(Exception, SystemExit):  # It exits if its process has died.
                    wandb.teardown()


@contextlib.contextmanager
def wandb_run(options: TrackingOptions, config: Mapping[str, Any], resumed: str | None = None) -> Iterator[Any]:
    """A new run, the one whose id is `resumed`, or the caller's own if one is open; that one is left open."""
    with client(options) as wandb:
        if wandb.run is not None:
            wandb.run.config.setdefaults(dict(config))
            yield wandb.run
            return
        settings = wandb.setup().settings
        offline = options.offline or settings.mode in ("offline", "dryrun")
        # WANDB_RUN_ID names one run, so only the first fit takes it.
        run_id = resumed or (os.urandom(4).hex() if settings.run_id in _USED_IDS else None)
        with _refusals():
            run = wandb.init(
                project=options.project or (None if settings.project or settings.sweep_id else "inr"),
                **options.model_dump(include={"entity", "group", "name", "dir"}),
                id=run_id,
                resume="allow" if run_id and not offline else None,
                mode="offline" if options.offline else None,
                config=dict(config),
                reinit="create_new",
                settings=wandb.Settings(**_SETTINGS),
            )
        _USED_IDS.add(run.id)
        status = 1
        try:
            yield run
            status = 0
        finally:
            try:
                run.finish(status)
                if run.id in _STAGED:
                    shutil.rmtree(_STAGED.pop(run.id), ignore_errors=True)
            except Exception as error:
                print(f"inr: the W&B run was not finished; try `wandb sync`: {one_line(error)}", file=sys.stderr)


def log_file(run: Any, name: str, data: bytes, metadata: dict[str, Any]) -> None:
    """Send `data` as the run's artifact.

    An artifact's manifest tells the server where the file lay, and the client would put it in the home folder. An
    offline run keeps it in its own folder, by a relative path, so that any machine with that folder can send it.
    """
    import wandb

    folder = Path(run.dir).resolve().parent
    if run.offline and folder.parent.parent == Path.cwd():
        folder = folder.relative_to(Path.cwd())
    else:
        folder = Path(tempfile.mkdtemp(prefix="inr-", dir=_SHARED_FOLDER if os.path.isdir(_SHARED_FOLDER) else None))
        if not run.offline:
            _STAGED[run.id] = str(folder)
    path = folder / f"artifact-{os.urandom(4).hex()}"
    path.write_bytes(data)
    artifact = wandb.Artifact(f"field-{run.id}", "model", metadata=metadata)
    artifact.add_file(str(path), name, skip_cache=True, policy="immutable")
    run.log_artifact(artifact)


def log_figures(figures: Mapping[str, Any], config: Mapping[str, Any] | None = None, **tracking: Any) -> None:
    """Make one run of a script's own metrics. The keywords are a recipe's `tracking` keys, such as `group`."""
    with wandb_run(TrackingOptions(**tracking), config or {}) as run:
        run.log(dict(figures))


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except InrError:
        raise
    except Exception as error:
        raise InrError(f"cannot start a W&B run: {one_line(error)}; put that right, {_OR_OFFLINE}") from error
