"""Each private name of torch that the package uses still exists, and means what it did."""

import re
from pathlib import Path

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

from inr.kernels import internals


def test_no_other_module_uses_a_private_name_of_torch():
    private = re.compile(r"torch(\.\w+)*\._(?!_)|_orig_mod|_dynamo|\._(parameters|version|\w+_hooks)\b")
    root = Path(__file__).parents[2]
    sources = [path for folder in ("inr", "datamodules", "recipes") for path in (root / folder).rglob("*.py")]
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]


def test_transforms_are_seen():
    seen = [internals.is_transformed()]
    torch.vmap(lambda x: seen.append(internals.is_transformed()) or x)(torch.ones(2))
    with forward_ad.dual_level():
        seen.append(internals.is_transformed())
    assert seen == [False, True, True]


def test_a_cached_tensor_escapes_modes_and_transforms():
    def make(x):
        with internals.ordinary_tensors():
            made.append(torch.ones(2))
        return x

    made = []
    torch.func.grad(make)(torch.tensor(1.0))
    with torch.inference_mode():
        make(0)
    make_fx(make, tracing_mode="fake")(torch.ones(1))
    assert all(each.numpy().sum() == 2 and not each.is_inference() for each in made)


def test_the_compiler_calls_what_it_must_not_trace():
    torch.compiler.reset()
    constant = internals.once(lambda: Path(__file__).stat().st_size and 3)
    hidden = internals.untraced(torch.compiler.is_dynamo_compiling)
    assert torch.compile(lambda x: x * constant(), fullgraph=True, backend="eager")(torch.ones(1)) == 3
    assert torch.compile(lambda x: x * hidden(), backend="eager")(torch.ones(1)) == 0


def test_what_is_read_from_modules_tensors_and_optimisers():
    module, tensor = nn.Linear(1, 1), torch.ones(1)
    assert internals.uncompiled(torch.compile(module, backend="eager")) is module
    for kind in ("forward", "forward_pre", "full_backward", "full_backward_pre"):
        with getattr(module, f"register_{kind}_hook")(print):
            assert internals.has_hooks(module)
    assert not internals.has_hooks(module)
    assert internals.writes(tensor) < internals.writes(tensor.add_(1))
    assert [internals.unscales_gradients(torch.optim.Adam([tensor], fused=each)) for each in (False, True)] == [0, 1]
    copied = internals.cloned({"a": [tensor]})["a"][0]
    assert copied == tensor and copied is not tensor
    assert Path(internals.openmp_library()).is_file()
