"""The solver's torch twin, run on the CPU, against the compiled kernel."""

import numpy as np
import pytest
import torch
from signals import photo, psnr, scan
from torch.utils._python_dispatch import TorchDispatchMode

import inr
from inr.datamodules.statistics import GridStatistics
from inr.field.model import whole_box
from inr.formats.reading import grid_from_array
from inr.methods.patches import Patches, device, fitting, residual
from inr.methods.patches import fit as solving
from inr.methods.patches import grid as solver_grid
from inr.methods.patches.grid import GridSolver
from inr.methods.patches.options import SolverOptions
from inr.recipes import training
from inr.runtime import devices

CPU = torch.device("cpu")


def holed(array):
    array = array.astype(np.float32)
    array[10:15, 5:19] = np.nan
    return array


def by_twin(monkeypatch, array, **options):
    with monkeypatch.context() as patch:
        patch.setattr(solving, "_device", lambda *_: CPU)
        patch.setattr(Patches, "is_short", lambda *_: False)
        return inr.fit(array, **options)


def swept(array, step, where, coarse=0, sweeps=2, relaxation=1.8):
    statistics = GridStatistics(grid_from_array(array, None))
    solver = GridSolver(statistics, statistics.frame(), coarse, SolverOptions(relaxation=relaxation), device=where)
    for _ in range(sweeps):
        solver.sweep(np.full(statistics.grid.info.channels, step))
    return solver


def assert_alike(twin, kernel):
    assert twin.report["psnr"] == pytest.approx(kernel.report["psnr"], abs=0.15)
    assert twin.report["bytes"] == pytest.approx(kernel.report["bytes"], rel=0.02)


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (scan((3, 701)), {"axes": "cx", "psnr": 45}),
        (photo(67, 99), {"psnr": 34}),
        (photo(67, 99), {"bytes": 2000, "solver": {"coarse": [8], "patch": 13}}),
        (photo(50, 70)[..., 0], {"max_error": 6}),
        (photo(5, 7), {"psnr": 30}),
        (holed(scan((21, 37, 35))), {"psnr": 42}),
        (scan((1, 33, 40)), {"axes": "zyx", "psnr": 42}),
        (scan((21, 37, 35)), {"params": 4000}),
        (scan((2, 18, 19, 20)), {"axes": "czyx", "psnr": 70}),
        (scan((9, 11, 13, 19)), {"axes": "tzyx", "psnr": 36, "solver": {"coarse": [2]}}),
    ],
)
def test_a_fit_by_the_twin_is_as_good_and_as_small(array, options, monkeypatch):
    options = options | {"solver": {"coarse": [0], "lossless": False} | options.get("solver", {})}
    monkeypatch.setattr(fitting, "_STEP_MOVES", ())  # Trials are too small for a device.
    kernel = inr.fit(array, **options)
    monkeypatch.setattr(residual, "visit", lambda *_: pytest.fail("the kernel ran"))
    assert_alike(by_twin(monkeypatch, array, **options), kernel)


@pytest.mark.parametrize("target", [{"psnr": 45}, {"params": 6000}])
def test_a_fit_in_slabs_keeps_its_terms_and_is_the_same_by_the_twin(target, monkeypatch):
    array, options = holed(scan((48, 20, 32))), target | {"solver": {"coarse": [0]}}
    resident = inr.fit(array, **options)
    monkeypatch.setattr(solver_grid, "RESIDENT_SAMPLES", 1000)
    monkeypatch.setattr(solver_grid, "SLAB_SAMPLES", 16 * 20 * 32)
    in_slabs = inr.fit(array, **options)
    assert_alike(by_twin(monkeypatch, array, **options), in_slabs)
    assert psnr(array, in_slabs.to_array()) > psnr(array, resident.to_array()) - 1


def test_many_chunks_and_batches_give_the_kernels_chunks(monkeypatch):
    monkeypatch.setattr(solver_grid, "_CHUNK_PATCHES", 6)
    monkeypatch.setattr(device, "BATCH_NUMBERS", 5000)
    twin, kernel = (swept(photo(), 0.08, where, 4) for where in (CPU, None))
    for ours, theirs in zip(twin.levels, kernel.levels):
        heads = [np.concatenate([chunk.heads[..., :3] for chunk in level.resident]) for level in (ours, theirs)]
        assert np.mean(heads[0] == heads[1]) > 0.97
    assert twin.squared_error() == pytest.approx(kernel.squared_error(), rel=0.01)


def test_the_residual_is_the_samples_less_the_model_whatever_modes_the_caller_chose():
    array = scan((20, 21, 22))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu"), torch.device("meta"):
            solver = swept(array, 1e-4, CPU, relaxation=0)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    frame = GridStatistics(grid_from_array(array, None)).frame()
    values = solver.model().values_in(frame, whole_box(array.shape))
    true = np.sum(((array - frame.offset) / frame.scale - values) ** 2)
    assert solver.squared_error() == pytest.approx(true, rel=0.01)


@pytest.mark.parametrize(("name", "value"), [("allow_tf32", True), ("fp32_precision", "tf32")])
def test_tf32_is_off_during_a_visit_and_as_it_was_after(name, value, request):
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    setattr(matmul, name, value)
    with device._full_precision(CPU):
        assert (matmul.allow_tf32, matmul.fp32_precision) == (False, "ieee")
    assert getattr(matmul, name) == value


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.count, self.types = 0, set()

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        self.count += 1
        self.types.add(getattr(result, "dtype", None))
        return result


def test_more_patches_take_no_more_operations_and_none_is_in_float64():
    with Operations() as few:
        swept(np.tile(photo(32, 32), (2, 2, 1)), 0.05, CPU)
    with Operations() as many:
        swept(np.tile(photo(32, 32), (10, 10, 1)), 0.05, CPU)
    assert many.count < 1.3 * few.count
    assert torch.float64 not in many.types


@pytest.mark.parametrize(("first", "second"), [(CPU, None), (None, CPU)])
def test_a_state_saved_on_one_device_goes_on_on_another(first, second):
    array = holed(photo(40, 50)[..., 1])
    resumed, unbroken = swept(array, 0.05, second, sweeps=0), swept(array, 0.05, None, sweeps=3)
    resumed.restore(swept(array, 0.05, first).state())
    resumed.sweep(np.array([0.05]))
    assert resumed.squared_error() == pytest.approx(unbroken.squared_error(), rel=0.01)


@pytest.fixture
def twin_visits(monkeypatch):
    """The shapes of the residuals that the twin has visited."""
    shapes, usual = [], device.DeviceResidual.visit
    monkeypatch.setattr(
        device.DeviceResidual, "visit", lambda self, *rest: (shapes.append(self._values.shape), usual(self, *rest))
    )
    return shapes


def test_a_device_that_is_full_is_reported(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(device.DeviceResidual, "visit", full)
    with pytest.raises(inr.InrError, match="too little free memory"):
        by_twin(monkeypatch, photo(), psnr=30)


@pytest.mark.parametrize("name", ["auto", "cpu"])
def test_a_small_grid_does_not_start_cuda(name, monkeypatch, twin_visits):
    for function in ("is_available", "_lazy_init"):
        monkeypatch.setattr(torch.cuda, function, lambda: pytest.fail("CUDA was started"))
    inr.fit(photo(), device=name)
    assert not twin_visits


def test_a_named_device_gets_the_sweeps(monkeypatch):
    asked, usual = set(), device.DeviceResidual.__init__

    def on_the_cpu(self, values, free, skipped, slack, where):
        asked.add(where)
        usual(self, values, free, skipped, slack, CPU)

    monkeypatch.setattr(device.DeviceResidual, "__init__", on_the_cpu)
    for module in (devices, training):
        monkeypatch.setattr(module, "named_device", torch.device)
    assert inr.fit(photo(40, 50), psnr=30, device="cuda:1").report["psnr"] >= 30
    assert asked == {torch.device("cuda:1")}


@pytest.mark.parametrize("options", [{}, {"recipe": "image-global", "train": {"steps": 5}}])
def test_the_callers_default_device_does_not_reach_a_fit(options):
    expected = inr.fit(photo(40, 50), **options).report["bytes"]
    with torch.device("meta"):
        assert inr.fit(photo(40, 50), **options).report["bytes"] == expected
