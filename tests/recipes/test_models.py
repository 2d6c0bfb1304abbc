import json
import signal

import numpy as np
import pytest
import torch
from PIL import Image

import inr
from inr import InrError
from inr.cli import main
from inr.errors import Interrupted
from inr.training.divergence import Divergence
from inr.training.loggers import steps_done

Y, X = np.indices((24, 32))
WAVES = (128 + 100 * np.sin(X / 5) * np.cos(Y / 4 + X / 20)).astype(np.uint8)
QUICK = {"steps": 60, "batch": 512}
OWN = """
from torch import nn
def tiny(dims, out_features, width=4):
    return nn.Sequential(nn.Linear(dims, width), nn.Tanh(), nn.Linear(width, out_features))
"""


def bump(x):
    return np.exp(-3 * np.square(x - 0.4).sum(axis=1)) + 0.3 * np.sin(3 * x.sum(axis=1))


def samples(count, dims, noise=0.0, function=bump):
    rng = np.random.default_rng(0)
    x = rng.random((count, dims))
    return {"points": x, "values": function(x) + noise * rng.normal(size=count)}


def error_between(field, function=bump):
    x = np.random.default_rng(1).uniform(*field.bounds, (2000, field.dims))
    return np.sqrt(np.square(field(x)[:, 0] - function(x)).mean())


def test_a_rank_one_field_is_recovered_exactly():
    def product(x):
        return (1 + x[:, 0] ** 3) * (x[:, 1] ** 2 - 0.3) * (x[:, 2] - 2)

    torch.manual_seed(0)
    layer, x = inr.nn.SeparableSpline(3, 1, 2).double(), torch.rand(2, 500, 3, dtype=torch.float64)
    optimiser = torch.optim.LBFGS(layer.parameters(), 1, 500, None, 0, 0, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        (value := (layer(x[0])[:, 0] - product(x[0])).square().sum()).backward()
        return value

    optimiser.step(loss)
    torch.testing.assert_close(layer(x[1])[:, 0], product(x[1]), atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "model",
    [{}, {"path": "kan", "hidden": 4}, *({"kind": kind} for kind in ("dense", "kan", "siren", "hashgrid", "fourier"))],
)
def test_every_model_fits_a_picture_within_its_budget(tmp_path, model):
    budget = 3000
    field = inr.fit(WAVES, "image-global", params=budget, model=model, train=QUICK, output=tmp_path / "a.inrz")
    errors = inr.load(tmp_path / "a.inrz").to_array() - WAVES.astype(float)
    assert field.parameters <= budget
    assert 10 ** (-field.report["psnr"] / 10) == pytest.approx(np.square(errors / 255).mean())
    assert field.report["psnr"] > 22


def test_another_model_keeps_a_promise_of_bytes():
    assert 250 < inr.fit(WAVES, bytes=300, model={"kind": "dense"}, train=QUICK).report["bytes"] <= 300


def test_training_improves_on_a_close_start():
    smooth = np.sin(X * Y / 200) + np.exp(-np.square(X - Y) / 100)
    start, end = (inr.fit(smooth, "image-global", params=1600, train={"steps": n}).report["psnr"] for n in (1, 150))
    assert end > max(start, 60)


def test_a_users_own_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own_models.py").write_text(OWN)
    model = {"kind": "own_models:tiny", "args": "{width: 9}"}
    with pytest.raises(InrError, match="never names code"):
        inr.fit(WAVES, model=model, output="a.inrz")
    field = inr.fit(WAVES, model=model, train=QUICK, output="a.safetensors")
    assert field.parameters == 37
    assert b"own_models" not in (tmp_path / "a.safetensors").read_bytes()
    with pytest.raises(InrError, match="load_weights"):
        inr.load("a.safetensors")
    with pytest.raises(InrError, match="never names code"):
        field.save("a.inrz")
    from own_models import tiny

    np.testing.assert_array_equal(inr.nn.load_weights("a.safetensors", tiny(2, 1, 9)).to_array(), field.to_array())
    for kind, cause in (("own_models:absent", "cannot build"), ("torch.nn:Tanh", "no parameters"), ("sirn", "siren")):
        with pytest.raises(InrError, match=cause):
            inr.fit(WAVES, model={"kind": kind})


def test_compare_gives_a_table_and_a_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(OWN)
    Image.fromarray(WAVES).save("a.png")
    words = ["compare", "a.png", "--params", "600", "--train.steps", "10"]
    assert main([*words, "--json"]) == 0
    rows = {row["model"]: row for row in json.loads(capsys.readouterr().out)["models"]}
    assert all(rows[name]["parameters"] <= 600 for name in rows if name not in ("separable+mlp", "tensorf"))
    assert "needs" in rows["separable+mlp"]["refused"]
    assert rows["hashgrid"]["parameters"] > 500
    alone = inr.fit("a.png", params=600, model={"kind": "siren"}, train={"steps": 10, "batch": 8192})
    assert rows["siren"]["psnr"] == alone.report["psnr"]
    assert np.asarray(Image.open("a.png.compare.png")).std() > 10
    assert main([*words, "--models", "siren,net.py:tiny", "--force"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[:3]] == ["model", "siren", "net.py:tiny"]
    (own,) = inr.compare(WAVES, params=600, models="net.py:tiny", model={"args": {"width": 99}}, train={"steps": 10})
    assert own.figures["bytes"] < 1.5 * own.figures["parameters"]
    assert own.figures["psnr"] == inr.evaluate(own.field, WAVES)["psnr"]
    assert main(["compare", "a.png"]) == main([*words, "--models", "sirn"]) == 1


@pytest.mark.parametrize(
    ("count", "dims", "noise", "within"), [(50, 1, 0, 1e-4), (50, 2, 0, 3e-3), (3000, 2, 0.1, 0.02), (300, 3, 0, 3e-3)]
)
def test_scattered_samples_generalise(count, dims, noise, within):
    assert error_between(inr.fit(**samples(count, dims, noise))) < within


def test_scattered_detail_and_channels_of_different_scales():
    def chirp(x):
        return np.sin(900 * x[:, 0] ** 2)

    assert error_between(inr.fit(**samples(6000, 1, function=chirp)), chirp) < 0.01
    x = samples(200, 2)["points"]
    field = inr.fit(points=x, values=np.column_stack([1e6 + 1e3 * x[:, 0], 1e-4 * bump(x), np.full(200, 7)]))
    expected = [1e6 + 500, 1e-4 * bump(np.full((1, 2), 0.5))[0], 7]
    np.testing.assert_allclose(field([0.5, 0.5]), expected, rtol=1e-3)
    assert inr.fit(points=[[1, 2]], values=[3])([1, 2]) == 3


def test_scattered_promises():
    noisy = samples(150, 2, 0.03)
    assert inr.fit(**noisy).report["psnr"] < 40 <= inr.fit(**noisy, psnr=40).report["psnr"]
    for target, figure in (("params", "parameters"), ("bytes", "bytes")):
        field = inr.fit(**noisy, **{target: 250})
        assert field.report[figure] <= 250
        assert error_between(field) < 0.05


@pytest.mark.parametrize(
    "keys",
    [
        {"source": WAVES, "recipe": "image-global", "params": 2000, "train": {"steps": 30}},
        {"recipe": "poisson", "model": {"grid": 8}, "pde": {"dims": 3}, "train": {"steps": 6}},
        {"recipe": "poisson", "model": {"kind": "kan", "grid": 3}, "train": {"steps": 4}},
        samples(100, 2, 0.1),
    ],
)
def test_a_resumed_fit_gives_the_same_bytes(tmp_path, monkeypatch, keys):
    inr.fit(output=tmp_path / "whole.inrz", **keys)

    def interrupt(self, trainer, *_):
        if steps_done(trainer) == 2:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Divergence, "on_train_batch_end", interrupt)
    with pytest.raises(Interrupted):
        inr.fit(output=tmp_path / "a.inrz", **keys)
    inr.fit(output=tmp_path / "a.inrz", resume=True, **keys)
    assert (tmp_path / "a.inrz").read_bytes() == (tmp_path / "whole.inrz").read_bytes()
