import os
import signal
from pathlib import Path

import psutil
import pytorch_lightning as pl
import torch

from inr.datamodules import GridDataModule
from inr.recipes.devices import Place

OPTIONS = "--recipe image-global --train.steps 30 --train.batch 64 --model.rank 4 --model.hidden 8 --device cpu"


def workers():
    return [child for child in psutil.Process().children() if "inr.recipes.worker" in child.cmdline()]


def test_two_processes_share_a_fit_and_resume_it(picture, command, at_step, monkeypatch):
    _, alone, _ = command(f"fit {picture()} -o alone.inrz --json {OPTIONS}")
    before, addresses, batches, draw = (dict(os.environ), torch.get_num_threads()), set(), [], GridDataModule.draw

    def look():
        for process in (psutil.Process(), *workers()):
            addresses.update(each.laddr.ip for each in process.net_connections() if each.status == "LISTEN")

    at_step(2, look)
    with monkeypatch.context() as patch:
        patch.setattr(GridDataModule, "draw", lambda *given: batches.append(1) or draw(*given))
        status, shared, _ = command(f"fit a.png -o shared.inrz --devices 2 --json {OPTIONS}")
    assert (status, len(batches), addresses) == (0, 30, {"127.0.0.1"})
    # Had both drawn the same samples, the mean of their gradients would be that of one process.
    assert 0.01 < abs(shared["psnr"] - alone["psnr"]) < 3

    at_step(10, lambda: signal.raise_signal(signal.SIGTERM))
    assert command(f"fit a.png --devices 2 {OPTIONS}")[0] == 143
    assert command(f"fit a.png --devices 2 --resume {OPTIONS}")[0] == 0
    assert Path("a.png.inrz").read_bytes() == Path("shared.inrz").read_bytes()
    assert sorted(os.listdir()) == ["a.png", "a.png.inrz", "alone.inrz", "shared.inrz"]
    assert (dict(os.environ), torch.get_num_threads()) == before
    assert not workers()


def test_the_death_of_a_process_is_one_line(picture, command, at_step):
    at_step(2, lambda: workers()[0].kill())
    status, _, errors = command(f"fit {picture()} --devices 2 {OPTIONS}")
    assert (status, errors) == (1, "inr: a process of the fit failed: it was killed by signal 9\n")
    assert os.listdir() == ["a.png"]


def test_lightning_is_given_a_device_that_it_has_no_name_for():
    trainer = pl.Trainer(**Place(torch.device("xpu:1")).trainer_arguments(), logger=False)
    trainer.strategy.setup_environment()
    assert trainer.strategy.root_device == torch.device("xpu:1")
