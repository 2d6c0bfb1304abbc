"""torch's usual tools do to a layer what they do to a model of `nn.Linear`, which is the first of `MODELS`."""

import copy
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from levels import assert_close
from torch import distributed, nn
from torch.optim.swa_utils import AveragedModel, get_ema_avg_fn, get_ema_multi_avg_fn

from inr.errors import InrError
from inr.nn import HashGrid, PatchSpline, SeparableSpline, SplineEncoding, SplineNetwork

POINTS = torch.rand(50, 2, generator=torch.Generator().manual_seed(0))
MODELS = {
    "linear": lambda: nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1)),
    "layer": lambda: SeparableSpline(2, 3, (11, 6), bounds=(-0.5, 1)),
    "patches": lambda: PatchSpline(2, 7, 13, 8),
    "network": lambda: SplineNetwork.separable(2, 3, 5, hidden=(4, 4)),
    "encoding": lambda: nn.Sequential(SplineEncoding(2, 9, 3, 2, 2, rank=3), nn.Linear(4, 1)),
}


@pytest.fixture(params=MODELS)
def model(request):
    torch.manual_seed(0)
    return MODELS[request.param]()


def flat(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach()


def with_values(model, vector):
    nn.utils.vector_to_parameters(vector, (other := copy.deepcopy(model)).parameters())
    return other


def stepped(model, optimiser, scaler=None, call=None):
    scaler = scaler or torch.amp.GradScaler("cpu", enabled=False)
    optimiser.zero_grad()
    scaler.scale(((model if call is None else call)(POINTS) - POINTS[:, :1].sin()).square().mean()).backward()
    scaler.step(optimiser)
    scaler.update()
    return flat(model)


@pytest.mark.parametrize("rule", [{}, {"avg_fn": get_ema_avg_fn(0.9)}, {"multi_avg_fn": get_ema_multi_avg_fn(0.9)}])
def test_an_average_with_buffers_is_the_model_of_the_averaged_parameters(model, rule):
    average, optimiser, expected = (
        AveragedModel(model, use_buffers=True, **rule),
        torch.optim.Adam(model.parameters()),
        0,
    )
    for step in range(12):
        share = 0.1 if rule and step else 1 / (step + 1)
        expected = expected + share * (stepped(model, optimiser) - expected)
        average.update_parameters(model)
    assert_close(average(POINTS), with_values(model, expected)(POINTS))


def test_the_mean_of_checkpoints_loads(model):
    states, vectors, optimiser = [], [], torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(3):
        vectors.append(stepped(model, optimiser))
        states.append(safetensors.torch.load(safetensors.torch.save(model.state_dict())))
    model.load_state_dict({name: sum(state[name] for state in states) / 3 for name in states[0]})
    assert_close(model(POINTS), with_values(model, sum(vectors) / 3)(POINTS))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.SGD])
def test_fused_foreach_and_scaled_steps_are_the_plain_one(model, kind):
    def change(scaler=None, **options):
        optimiser = kind((own := copy.deepcopy(model)).parameters(), 0.1, **options)
        return [stepped(own, optimiser, scaler) for _ in range(2)][-1] - flat(model)

    plain = change(foreach=False)
    assert plain.abs().max() > 1e-3
    for way in ("foreach", "fused"):
        assert_close(change(**{way: True}), plain, 1e-3)
        assert_close(change(torch.amp.GradScaler("cpu"), **{way: True}), plain, 1e-3)


def test_a_group_at_a_rate_of_zero_stays(model):
    for n, still in enumerate(parameters := list(model.parameters())):
        before, others = (still.clone(), flat(model)), parameters[:n] + parameters[n + 1 :]
        after = stepped(model, torch.optim.Adam([{"params": [still], "lr": 0}, {"params": others}], 0.01))
        assert torch.equal(still, before[0]) and not torch.equal(after, before[1])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_traced_model_holds_only_torchs_operations_and_takes_other_batches(model):
    torch.jit.save(torch.jit.trace(model, torch.rand(70, 2)), file := io.BytesIO())
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "inr::" not in str(loaded.inlined_graph)
    assert_close(loaded(POINTS), model(POINTS))


def test_a_compiled_model_takes_the_same_step(model):
    torch.compiler.reset()
    twin, compiled = copy.deepcopy(model), torch.compile(model, fullgraph=True, backend="aot_eager")
    expected = stepped(twin, torch.optim.SGD(twin.parameters(), 1))
    assert_close(stepped(model, torch.optim.SGD(model.parameters(), 1), call=compiled), expected)


def as_rank(store, rank):
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for make in MODELS.values():
        torch.manual_seed(0)
        alone = make()
        torch.manual_seed(rank)
        shared = nn.parallel.DistributedDataParallel(make())
        for each, points in ((alone, POINTS), (shared, POINTS[rank::2])):
            for _ in range(2):
                each.zero_grad()
                (each(points) - 1).square().mean().backward()
                torch.optim.SGD(each.parameters(), 0.1).step()
        assert_close(flat(shared), flat(alone))
    with pytest.raises(InrError, match="in place"):
        distributed.broadcast(SeparableSpline(2, 3, 4).coefficients, 0)
    distributed.destroy_process_group()


def test_two_processes_train_as_one(tmp_path):
    line, path = [sys.executable, __file__, tmp_path / "store"], {"PYTHONPATH": str(Path(__file__).parents[1])}
    ranks = [subprocess.Popen([*line, str(rank)], env=os.environ | path) for rank in range(2)]
    assert [rank.wait() for rank in ranks] == [0, 0]


@pytest.mark.parametrize("saved", ["amplitudes", "coefficients"])
@pytest.mark.parametrize("own", ["amplitudes", "coefficients"])
@pytest.mark.parametrize("name", ["layer", "patches"])
def test_loading_converts_and_keeps_the_storage(name, own, saved):
    source, layer = MODELS[name]().store(saved), MODELS[name]().store(own)
    parameters = dict(layer.named_parameters())
    layer.load_state_dict(source.state_dict())
    assert_close(layer(POINTS), source(POINTS))
    assert list(parameters) == [own, "weights"] and parameters[own] is getattr(layer, own)


def test_a_state_dict_of_the_last_release_loads_and_is_checked():
    def as_released(module, **extra):
        settings = {key: value for key, value in module._settings().items() if key not in ("ranks", "first_grid")}
        record = torch.tensor(list(json.dumps(settings).encode()), dtype=torch.uint8)
        return dict(module.named_parameters()) | extra | {"_extra_state": record}

    source, layer = (PatchSpline(2, ranks, 5, 4) for ranks in ([1, 1, 2, 2], [0, 5, 1, 0]))
    with pytest.raises(RuntimeError, match=r"ranks is \[1, 1, 2, 2\]"):
        layer.load_state_dict(source.state_dict())
    layer.load_state_dict(as_released(source, starts=source.starts))
    assert_close(layer(POINTS), source(POINTS))
    HashGrid(2, 1, 9, 20, 2).load_state_dict(as_released(HashGrid(2, 1, 9, 20, 2)))
    with pytest.raises(RuntimeError, match=r"bounds is \[\[-0.5, "):
        SeparableSpline(2, 3, (11, 6)).load_state_dict(as_released(MODELS["layer"]()))


def test_a_layer_takes_the_grid_to_which_its_like_was_refined_and_no_other():
    coarse, layer = SeparableSpline(2, 3, 4), SeparableSpline(2, 3, 4)
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)
    for source in (copy.deepcopy(coarse).refine((2, 3)), coarse):
        layer.load_state_dict(source.state_dict())
        assert layer.grid == source.grid and torch.equal(layer(POINTS), source(POINTS))
        stepped(layer, optimiser)
        assert not torch.equal(layer.amplitudes, source.amplitudes)
    SeparableSpline(2, 3, 8).load_state_dict(coarse.refine().state_dict())
    with pytest.raises(RuntimeError, match=r"grid is \[8, 8\]"):
        layer.load_state_dict(SeparableSpline(2, 3, 8).state_dict())


if __name__ == "__main__":
    as_rank(sys.argv[1], int(sys.argv[2]))
