"""Recipes, their keys, and the method that they choose."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import inr
from inr.methods.base import Job, Target, methods
from inr.recipes.library import built_in, choose_method, recipe_keys, refuse_unread, resolve
from inr.runtime.options import parse_yaml

pytestmark = pytest.mark.usefixtures("folder")

TRAIN = "train: {steps: %d, batch: 16384, normalise: true, clip: 1.0}"
MODEL = "model: {budget: 100000, residual: false, hidden: [64, 64]}"
RELEASED = [
    ("image", "patches", "method: solver\nsolver: {sweeps: 7, patch: 16, coarse: [16, 8], filter_steps: 0}"),
    ("volume", "regression", "method: gradient\nmodel: {residual: true, hidden: [16, 16]}\n" + TRAIN % 2000),
    ("scattered", "scattered", f"method: gradient\n{MODEL}\n" + TRAIN % 2000),
    ("shape", "sdf", f"method: gradient\n{MODEL}\n" + TRAIN % 4000),
    ("shape", "pyramid", "method: gradient\nshape: {compact: true}\ntrain: {steps: 4000, batch: 16384, clip: 1.0}"),
    ("equation", "poisson", "method: pde\npde: {dims: 2, boundary: mask, tolerance: 1.0e-7}\ntrain: {steps: 100}"),
]


@pytest.mark.parametrize(("kind", "method", "text"), RELEASED)
def test_the_recipes_of_the_first_release_choose_their_method(kind, method, text):
    Path("old.yaml").write_text(text)
    job = Job(None, kind, Target())
    assert choose_method(resolve("old.yaml", {}), job)[0] == method
    refuse_unread("old.yaml", {}, job)


@pytest.mark.parametrize("name", built_in())
def test_a_built_in_recipe_has_no_key_that_its_method_ignores(name):
    Path("copy.yaml").write_bytes(built_in()[name].read_bytes())
    job = Job(None, methods()[resolve(name, {}).method].signals[0], Target())
    assert choose_method(resolve(name, {}), job)[0] == resolve(name, {}).method
    refuse_unread("copy.yaml", {}, job)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--train.lr 9", ["train.lr", "patches", "image-global"]),
        ("--train.steps 2000", ["train.steps", "image-global"]),
        ("--recipe image-global --solver.sweeps 3", ["solver.sweeps", "image, image-best"]),
        ("--pde.dims 3", ["poisson"]),
        ("--model.kind siren --model.degree 2", ["model.degree", "model.kind is siren"]),
        ("--model.residual false --model.hidden 8", ["model.residual is false"]),
        ("--recipe mine.yaml", ["train.lr"]),
    ],
)
def test_a_key_that_would_change_nothing_is_refused(picture, command, options, words):
    Path("mine.yaml").write_text("method: patches\ntrain: {lr: 9}")
    status, _, errors = command(f"fit {picture()} {options}")
    assert (status, errors.count("\n")) == (1, 1)
    assert all(word in errors for word in words), errors


def test_an_option_may_leave_a_recipes_own_key_unread():
    Path("mine.yaml").write_bytes(built_in()["image-global"].read_bytes())
    refuse_unread("mine.yaml", {"model.kind": "siren"}, Job(None, "image", Target()))


def test_compare_gives_each_model_the_keys_that_it_reads(picture):
    entries = inr.compare(picture(), params=2000, models=["patches", "siren"], train={"steps": 2})
    assert all(entry.field for entry in entries)
    with pytest.raises(inr.InrError, match="none of these models"):
        inr.compare("a.png", params=2000, models=["patches"], train={"lr": 1})


def test_every_key_has_help_and_methods_agree_on_shared_ones():
    assert all(key.help for key in recipe_keys().values())
    types = {}
    for method in methods().values():
        for name, field in method.model_fields.items():
            assert types.setdefault(name, field.annotation) == field.annotation, name


@given(st.integers(0, 10**6), st.integers(0, 3))
def test_a_number_in_a_recipe_is_decimal(number, zeros):
    assert parse_yaml(f"a: {'0' * zeros}{number}\nb: {number}e-3") == {"a": number, "b": float(f"{number}e-3")}


@pytest.mark.parametrize("line", ["psnr: yes", "psnr: true", "max_error: off", "max_error: false", "psnr: 1:30"])
def test_a_word_is_not_a_number(line):
    Path("mine.yaml").write_text(line)
    with pytest.raises(inr.InrError, match=line.partition(":")[0]):
        resolve("mine.yaml", {})


def test_a_short_fit_loads_neither_torch_nor_lightning(picture):
    program = "import sys; from inr.cli import main; main(sys.argv[1:]); print('torch' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", program, "fit", picture()], text=True)
    assert output.endswith("False\n") and Path("a.png.inrz").exists()
