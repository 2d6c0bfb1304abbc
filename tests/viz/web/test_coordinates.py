"""The page speaks the data's own names, coordinates and labels, and draws things in their true shapes."""

import itertools

import numpy as np
import pytest
import xarray as xr
from pages import PHONE, press, read_at, readout, slide, stage

import inr
from inr.signals import headers
from inr.signals.grid import Grid
from inr.signals.scattered import Scattered
from inr.viz.page import to_page

WIDE = 640, 460
"""The stage is then 640 x 242."""
LON = np.arange(-20.0, 21, 2)
_RECORD_TEXTS = """() => {
  const pen = CanvasRenderingContext2D.prototype, { fillText } = pen;
  window.texts = [];
  pen.fillText = function (text, x, y) {
    const { width } = this.measureText(text), left = x - width * { left: 0, center: 0.5, right: 1 }[this.textAlign];
    texts.push([text, left, left + width, y]);
    fillText.call(this, text, x, y);
  };
}"""


def drawn_texts(page):
    """By text, its left and right ends and its height, from the middle of the pane."""
    stage(page)
    page.evaluate(_RECORD_TEXTS)
    press(page, "Reset")
    stage(page)
    return {text: place for text, *place in page.evaluate("texts")}


def number(text):
    return float(text.split()[0])


def test_a_table_has_its_names_fills_the_view_and_gives_small_gradients(show):
    points = np.random.default_rng(0).random((200, 2)) * [180, 4e6] + [-90, 1.7e9]
    samples = Scattered.of(points, 0.5 * points[:, 0] + 1.5e-5 * points[:, 1], ("lat", "time", "salt"))
    page = show(inr.fit(samples, params=100), WIDE)
    seen, texts = read_at(page, 100, 70), drawn_texts(page)
    assert list(seen) == ["lat", "time", "salt", "gradient (time, lat)"]
    assert [*map(float, seen["gradient (time, lat)"].split(","))] == pytest.approx([1.5e-5, 0.5], rel=0.03)
    assert float(seen["time"]) < 1.7005e9 and float(seen["lat"]) > 0
    ticks = sorted(place for place in texts.values() if place[2] == max(each[2] for each in texts.values()) - 15)
    assert len(ticks) > 1 and all(left[1] < right[0] for left, right in itertools.pairwise(ticks))
    assert all(left > -320 and right < 320 for left, right, _ in texts.values())


def test_a_moved_cut_through_a_table_gets_its_own_window(show):
    points = np.random.default_rng(0).random((300, 3))
    page = show(inr.fit(Scattered.of(points, points @ [100, 1, 1], ("depth", "x", "y", "salt")), params=100), PHONE)
    assert [page.get_by_label(name, exact=True).input_value() for name in ("Across", "Up")] == ["x", "y"]
    slide(page, "depth", 0.9)
    assert float(page.get_by_label("Window low").input_value()) == pytest.approx(90, abs=1)


@pytest.mark.parametrize("lat", [np.arange(40.0, 61), np.arange(60.0, 39, -1)], ids=["ascending", "descending"])
def test_a_map_is_north_up_with_degrees_dates_and_the_gradient_of_a_query(show, lat):
    coordinates = {"time": xr.date_range("2024-02-28", periods=4, freq="18h"), "lat": lat, "lon": LON}
    array = xr.DataArray(
        np.zeros((4, 1, 1)) + 2 * lat[:, None] - 3 * LON, coordinates, name="air", attrs={"units": "K"}
    )
    array.lat.attrs["units"] = "degrees_north"
    page = show(inr.fit(array, max_error=0), WIDE)
    slide(page, "time", 3)
    seen = read_at(page, 360, 70)
    assert seen["time"] == "2024-03-01 06:00" and seen["lat"].endswith(" °N") and seen["gradient (lon, lat)"] == "-3, 2"
    assert number(seen["lat"]) > 55 and number(seen["lon"]) > 0
    assert number(seen["air"]) == pytest.approx(2 * number(seen["lat"]) - 3 * number(seen["lon"]), abs=0.1)
    texts = drawn_texts(page)
    assert texts["60"][2] < texts["40"][2] and {"lat (°N)", "lon", "-20"} <= set(texts)


def test_uneven_levels_and_any_number_of_hours(show):
    hours, levels = xr.date_range("2023-01-01", periods=8760, freq="h"), np.geomspace(1000, 10, 9)
    values = np.random.default_rng(0).integers(99, size=(8760, 1, 1)) + levels[:, None] + np.zeros(11)
    page = show(inr.fit(xr.DataArray(values, {"time": hours, "level": levels, "lon": LON[:11]}), max_error=0), WIDE)
    slide(page, "time", 4321)
    seen = read_at(page, 320, 170)
    assert page.text_content("#notes") == "" and seen["time"] == "2023-06-30 01:00" and float(seen["level"]) > 300
    assert float(seen["value"]) - float(seen["level"]) == pytest.approx(values[4321, 0, 0] - 1000, abs=1.5)
    assert float(seen["gradient (lon, level)"].split(",")[1]) == pytest.approx(1, abs=0.02)


def test_any_two_of_many_axes_are_shown_at_the_others_samples(show):
    values = np.random.default_rng(0).integers(999, size=(3, 4, 2, 5, 6, 7)).astype("i2")
    array = xr.DataArray(values, {"member": ["a", "b", "c"]}, ("member", "time", "run", "level", "lat", "lon"))
    page = show(inr.fit(array, max_error=0), WIDE)
    page.get_by_label("Up", exact=True).select_option("level")
    for name, value in (("member", 2), ("time", 3), ("lat", 1)):
        slide(page, name, value)
    press(page, "Samples")
    seen = read_at(page, 290, 100)
    assert (seen["member"], seen["time"], seen["lat"]) == ("c", "3", "1")
    assert int(seen["value"]) == values[2, *(int(seen[name]) for name in array.dims[1:])]


def test_the_voxel_under_the_pointer_and_its_place_in_the_world(show):
    affine = np.array([[-0.5, 0, 0, 90], [0, 0.5, 0, -20], [0, 0, 2, 7]])
    values = (np.indices((20, 20, 6)).T @ [1, 20, 400]).T.astype("i2")
    page = show(
        inr.fit(Grid.of(values, "xyz", placement=tuple(affine.ravel()), space="RAS", unit="mm"), max_error=0), WIDE
    )
    before = read_at(page, 140, 167)
    page.mouse.wheel(0, -60)
    page.wait_for_function("document.getElementById('values').textContent.includes('z 4')")
    seen = readout(page)
    index = [int(seen[name]) for name in "xyz"]
    assert index == [int(before["x"]), int(before["y"]), 4] and index[:2] != [10, 10]
    assert int(seen["value"]) == values[*index]
    assert [*map(number, seen["world (R, A, S)"].split(","))] == (affine @ [*index, 1]).tolist()


@pytest.mark.parametrize("most", [10**6, 3000], ids=["whole", "reduced"])
def test_labels_are_exact_named_and_distinct(show, most):
    ids = np.array([0, 1, 2, 600_000_001, 600_000_002], "i4")
    labels = ids[np.indices((20, 20, 20))[0] // 4]
    header = headers.keep("nrrd", {"Segment0_Name": "liver", "Segment0_LabelValue": "600000001"})
    page = show(inr.fit(Grid.of(labels, "xyz", labels=(0,), header=header)), WIDE, most=most)
    points = np.random.default_rng(0).uniform(0, 19, (200, 3))
    found = page.evaluate("points => inr.evaluate(points)", points.tolist())
    np.testing.assert_array_equal(np.ravel(found), labels[*np.rint(points).astype(int).T])
    assert read_at(page, 179, 170)["value"] == "600000001 liver"
    colours = stage(page, 2)[30, 160 + 19 * np.arange(-2, 3)]
    assert np.abs(colours[:, None] - colours).sum(axis=-1)[np.triu_indices(5, 1)].min() > 60
    for x in (465, 480, 495):
        seen = read_at(page, x, 180)
        assert int(seen["value"].split()[0]) == labels[*(int(seen[name]) for name in "xyz")]


@pytest.mark.parametrize("pane", [1, 3], ids=["slice", "3-D"])
def test_a_ball_under_a_tilted_gantry_is_round(show, pane):
    affine = np.array([[1, 0, 0, 0], [0, 1, 0.5, 0], [0, 0, 1, 0.0]])
    world = (np.moveaxis(np.indices((24, 32, 24)), 0, -1) - [11.5, 15.5, 11.5]) @ affine[:, :3].T
    ball = (100 * np.tanh(9 - np.linalg.norm(world, axis=-1))).astype("f4")
    page = show(inr.fit(Grid.of(ball, "xyz", placement=tuple(affine.ravel()), space="LPS"), max_error=1), (400, 760))
    press(page, "Maximum")
    page.evaluate("document.querySelectorAll('.pane canvas').forEach((marks) => marks.remove())")
    spread = np.linalg.eigvalsh(np.cov(np.argwhere(stage(page, pane).min(axis=-1) > 160).T))
    assert spread[1] < 1.12 * spread[0]


@pytest.mark.parametrize(
    "geometry", [{"placement": (-1.0, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0)}, {"spacing": (-1.0, 1, 1)}]
)
def test_a_negative_direction_is_not_mirrored(show, geometry):
    page = show(inr.fit(Grid.of(np.indices((9, 9, 9))[0].astype("f4"), "xyz", **geometry), max_error=0), WIDE)
    left, right = (number(read_at(page, x, 180)["world (X, Y, Z)"].replace(",", " ")) for x in (130, 190))
    assert left < right


def test_single_spikes_are_drawn_and_in_range(show):
    signal = np.sin(np.arange(20_000) / 2000).astype("f4")
    signal[[5003, 15_001]] = 9, -9
    page = show(inr.fit(signal, max_error=0.01), WIDE)
    pixels = stage(page)
    rows, columns = np.nonzero((pixels[..., 2] > 170) & (pixels[..., 0] < 130))
    assert np.ptp(rows) > 120 and [columns[rows.argmin()], columns[rows.argmax()]] == pytest.approx([197, 442], abs=3)
    assert float(page.get_by_label("Window high").input_value()) == pytest.approx(9, abs=0.05)


def test_the_window_the_isosurface_the_keyboard_and_reset(show):
    page = show(inr.fit((801 + 100 * np.indices((8, 8, 8))[0]).astype("i2"), max_error=0, labels=False), PHONE)
    controls = "[...document.querySelectorAll('input, select, button')].map((each) => each.ariaPressed ?? each.value)"
    first = page.evaluate(controls)
    for name in ("Isosurface", "Samples", "kj"):
        press(page, name)
    slide(page, "Level", 1234)
    page.get_by_label("Colours").select_option("inferno")
    for name, value in (("low", 2500), ("high", 3400)):
        page.get_by_label(f"Window {name}").fill(str(value))
        page.get_by_label(f"Window {name}").dispatch_event("change")
    values = [page.get_by_label(name, exact=True).input_value() for name in ("Window low", "Window high", "Level")]
    assert values == ["2500", "3400", "1234"]
    page.locator(".pane").nth(2).focus()
    page.keyboard.press("PageUp")
    assert readout(page)["value"] == "1301"
    press(page, "Reset")
    assert page.evaluate(controls) == first


def test_the_keyboard_reads_the_middle_of_a_picture(show):
    page = show(inr.fit(np.arange(81 * 81, dtype="f4").reshape(81, 81), max_error=0), PHONE)
    page.keyboard.press("Enter")
    assert float(readout(page)["grey"]) == pytest.approx(40 * 81 + 40, abs=0.6)


def test_a_lossless_file_states_its_error_against_another_input(show):
    field = inr.fit(values := np.random.default_rng(0).random((9, 9)), max_error=0)
    assert "lossless" in to_page(field) and "lossless" in to_page(field, metrics=inr.evaluate(field, values))
    text = show(field, metrics=(metrics := inr.evaluate(field, values.T))).text_content("dl")
    assert f"{metrics['psnr']:.2f} dB" in text and "lossless" not in text


def test_more_pages_than_a_browser_has_contexts_all_draw(show):
    frame = inr.fit(np.full((4, 4, 3), [200, 30, 90], "u1"))._repr_html_()
    page = show(
        "<body style='margin:0'>" + frame.replace("width:100%;height:560px", "width:40px;height:150px") * 18, (900, 160)
    )
    for n in range(18):
        page.frame_locator("iframe").nth(n).locator("body[data-state=settled]").wait_for(state="attached")
    script = "[...screen.getContext('2d').getImageData(screen.width / 2, screen.height / 2, 1, 1).data]"
    colours = [each.evaluate(f"(screen => {script})(document.getElementById('screen'))") for each in page.frames[1:]]
    assert colours == [[200, 30, 90, 255]] * 18


def test_no_texture_is_larger_than_every_device_allows(show):
    signal = np.random.default_rng(0).integers(9, size=(2, 2, 300_000)).astype("u1")
    page = show(inr.fit(signal, axes="zyx", max_error=0, labels=False), (100, 40))
    page.evaluate("""() => {
      const gl = WebGL2RenderingContext.prototype, { texImage3D } = gl;
      gl.texImage3D = function (...all) { window.sides = all.slice(3, 6); texImage3D.apply(this, all); };
    }""")
    points = [[1, 1, 299_999], [0, 1, 7]]
    found = page.evaluate("points => inr.evaluate(points)", points)
    assert np.ravel(found) == pytest.approx(signal[*np.transpose(points)], abs=0.2)
    assert page.evaluate("sides") == [1024, 1024, 5]
