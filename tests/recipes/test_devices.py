"""Lightning's workers run the program again, so these tests start real programs."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import pytorch_lightning as pl
import torch

import inr
from inr.runtime import devices
from inr.runtime.surroundings import is_first_process
from inr.training.distributed import trainer_arguments

pytestmark = pytest.mark.usefixtures("folder")

OPTIONS = "--recipe image-global --train.steps 30 --train.batch 64 --model.rank 4 --model.hidden 8 --device cpu"
SCRIPT = """
import json, os, signal, psutil, pytorch_lightning as pl, inr

class Watch(pl.Callback):
    def __init__(self, stop=None):
        self.stop, self.addresses = stop, set()

    def on_train_batch_end(self, trainer, *_):
        own = psutil.Process()
        if trainer.global_step == 2:
            sockets = [each for process in (own, *own.children()) for each in process.net_connections()]
            self.addresses = {each.laddr.ip for each in sockets if each.status == "LISTEN"}
        if trainer.global_step == self.stop and trainer.is_global_zero:
            signal.raise_signal(signal.SIGTERM)

keys = dict(train={"steps": 30, "batch": 64}, model={"rank": 4, "hidden": 8}, device="cpu", devices=2)
watch = Watch()
field = inr.fit("a.png", "image-global", output="whole.inrz", callbacks=[watch], **keys)
try:
    inr.fit("a.png", "image-global", output="resumed.inrz", callbacks=[Watch(10)], **keys)
except KeyboardInterrupt:
    assert os.path.exists("resumed.inrz.ckpt")
    inr.fit("a.png", "image-global", output="resumed.inrz", resume=True, callbacks=[Watch()], **keys)
else:
    raise SystemExit("it was not interrupted")
with open(f"rank{os.environ['LOCAL_RANK']}.json", "w") as file:
    json.dump({"psnr": field.report["psnr"], "addresses": sorted(watch.addresses)}, file)
"""


def python(*words, **variables):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "INR_THREADS": "1"} | variables
    return subprocess.Popen([sys.executable, *words], env=environment, stdout=subprocess.PIPE, text=True)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_two_processes_share_a_fit_whoever_starts_them(picture, command, tmp_path):
    _, alone, _ = command(f"fit {picture()} -o alone.inrz --json {OPTIONS}")
    Path("script.py").write_text(SCRIPT)
    (tmp_path / "with space").mkdir()
    script = python("script.py", TMPDIR=str(tmp_path / "with space"))
    script.communicate(timeout=300)  # Until the worker too has closed the pipe.
    first, second = (json.loads(Path(f"rank{n}.json").read_text()) for n in (0, 1))
    assert (script.returncode, first["addresses"], first["psnr"]) == (0, ["127.0.0.1"], second["psnr"])
    # Had both drawn the same samples, the mean of their gradients would be that of one process.
    assert 0.01 < abs(first["psnr"] - alone["psnr"]) < 3
    assert Path("resumed.inrz").read_bytes() == Path("whole.inrz").read_bytes()

    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    started = python(*f"{torchrun} -m inr fit a.png --json {OPTIONS}".split(), GLOO_SOCKET_IFNAME="lo")
    assert json.loads(started.communicate(timeout=300)[0])["psnr"] == first["psnr"]
    assert Path("a.png.inrz").read_bytes() == Path("whole.inrz").read_bytes()


def test_a_worker_ends_with_its_parent(picture):
    parent = python(*f"-m inr fit {picture()} --devices 2 {OPTIONS} --train.steps 100000".split())
    while not (children := psutil.Process(parent.pid).children()):
        assert parent.poll() is None
        time.sleep(0.05)
    parent.send_signal(signal.SIGKILL)
    try:
        parent.communicate(timeout=120)
    finally:
        survivors = [each for each in psutil.wait_procs(children, 2)[1] if each.status() != psutil.STATUS_ZOMBIE]
        for each in survivors:
            each.kill()
    assert not survivors
    assert os.listdir() == ["a.png"]


@pytest.mark.parametrize(("tasks", "cluster"), [("4", "SLURMEnvironment"), ("2", "LightningEnvironment")])
def test_slurm_tasks_are_the_workers_if_there_is_one_for_each_device(monkeypatch, tasks, cluster):
    variables = {"SLURM_NTASKS": tasks, "SLURM_JOB_NAME": "fit", "SLURM_PROCID": "3", "SLURM_LOCALID": "1"}
    variables |= {"SLURM_NTASKS_PER_NODE": "2", "SLURM_NODEID": "1", "NODE_RANK": "1", "LOCAL_RANK": "1"}
    for name, value in (variables | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "9"}).items():
        monkeypatch.setenv(name, value)
    (plugin,) = trainer_arguments(torch.device("cpu"), 2, 2)["plugins"]
    assert (type(plugin).__name__, plugin.node_rank(), plugin.local_rank()) == (cluster, 1, 1)


def test_a_task_with_its_own_fit_is_the_first_of_its_processes(monkeypatch):
    for name, value in {"SLURM_NTASKS": "3", "SLURM_PROCID": "1", "SLURM_JOB_NAME": "fits"}.items():
        monkeypatch.setenv(name, value)
    assert [is_first_process(processes) for processes in (1, 2, 3)] == [True, True, False]


@pytest.mark.parametrize(
    "layout", [{}, {"SLURM_NTASKS_PER_NODE": "1"}, {"SLURM_NTASKS_PER_NODE": "2", "SLURM_NNODES": "2"}]
)
def test_a_layout_of_tasks_that_lightning_rejects_gets_one_line(monkeypatch, layout):
    for name, value in ({"SLURM_NTASKS": "2", "SLURM_JOB_NAME": "fit"} | layout).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(inr.InrError, match=r"^SLURM's tasks cannot share this fit: .*HINT.*$"):
        trainer_arguments(torch.device("cpu"), 2)


def test_a_notebook_is_told_to_use_a_script(picture, monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__file__", raising=False)
    with pytest.raises(inr.InrError, match="use a script"):
        inr.fit(picture(), "image-global", devices=2, device="cpu")


def test_lightning_is_given_a_device_that_it_has_no_name_for():
    trainer = pl.Trainer(**trainer_arguments(torch.device("xpu:1")), logger=False)
    trainer.strategy.setup_environment()
    assert trainer.strategy.root_device == torch.device("xpu:1")


def test_a_gpu_that_torch_has_no_kernels_for_is_passed_over(monkeypatch):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert devices.usable_gpu() is None


def test_a_gradient_fit_works_in_a_forked_worker_after_one_in_the_parent():
    program = """
import multiprocessing, numpy as np, inr
def work():
    waves = np.sin(np.arange(256)[:, None] * np.arange(256) / 900).astype("f4")
    return inr.fit(waves, "image-global", params=3000, train={"steps": 10}, device="cpu").report["psnr"]
first = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(abs(pool.apply_async(work).get(100) - first) < 0.5)
"""
    assert python("-c", program, OMP_NUM_THREADS="2", INR_THREADS="2").communicate(timeout=300)[0] == "True\n"
