"""Recipes, their keys, and the method that they choose."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import inr
from inr.methods.base import Job, Target
from inr.recipes.library import built_in, choose_method, default_recipe, recipe_keys, refuse_unread, resolve
from inr.recipes.schema import METHODS, SIGNALS
from inr.runtime.options import parse_yaml

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("name", built_in())
def test_a_built_in_recipe_has_no_key_that_its_method_ignores(name):
    Path("copy.yaml").write_bytes(built_in()[name].read_bytes())
    kind = next(kind for kind, row in SIGNALS.items() if name in row.recipes)
    job = Job(None, kind, Target())
    assert choose_method(resolve(name, {}), job)[0] in SIGNALS[kind].methods
    refuse_unread("copy.yaml", {}, job)


@pytest.mark.parametrize(
    ("kind", "keys", "recipe", "method"),
    [
        ("image", {}, "image", "patches"),
        ("image", {"model.rank": 4}, "image-global", "regression"),
        ("volume", {"method": "regression"}, "volume-global", "regression"),
        ("shape", {}, "sdf", "sdf"),
        ("shape", {"method": "pyramid"}, "sdf-compact", "pyramid"),
        ("scattered", {}, "scattered", "scattered"),
        ("scattered", {"model.residual": True}, "scattered", "regression"),
        ("equation", {}, "poisson", "poisson"),
        ("datamodule", {}, None, "regression"),
    ],
)
def test_the_signal_and_the_keys_choose_the_recipe_and_the_method(kind, keys, recipe, method):
    job = Job(None, kind, Target())
    assert default_recipe(resolve(None, keys), job) == recipe
    assert choose_method(resolve(recipe, keys), job)[0] == method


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
    for method in METHODS.values():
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
