"""The page as a user meets it: what it draws, and what the mouse, a finger and the keys do."""

import dataclasses
import io
import re

import numpy as np
import pytest
import trimesh
from fields import GOLDEN, golden, random_field, thin_wall
from pages import PHONE, press, read_at, readout, slide, stage
from PIL import Image

import inr
from inr.cli import main
from inr.field.field import Field
from inr.models.record import Record, record_of
from inr.splines.lattice import Lattice


def test_a_picture_is_drawn_upright_and_can_be_panned_and_zoomed(show):
    field = golden("v1-photo")
    page, samples = show(field, (144, 382)), field.to_array()  # A sample to each pixel.
    pixels = stage(page)
    assert np.abs(pixels[50:146, 12:132] - samples).max() <= 1

    seen = read_at(page, 42, 80)
    y, x = int(seen["y"]), int(seen["x"])
    assert (y, x) == pytest.approx((30, 30), abs=1)
    assert [int(seen[name]) for name in "RGB"] == pytest.approx(samples[y, x], abs=1)
    page.mouse.down()
    page.mouse.move(62, 80)
    page.mouse.up()
    assert int(read_at(page, 62, 81)["x"]) == x
    page.mouse.wheel(0, -1600)
    readout(page)
    zoomed = [float(read_at(page, at, 81)["x"]) for at in (62, 117)]
    assert zoomed == pytest.approx([x, x + 55 / np.exp(4)], abs=0.51)
    assert zoomed[1] - zoomed[0] == pytest.approx(55 / np.exp(4), abs=0.02)
    page.keyboard.press("0")
    page.keyboard.press("ArrowRight")
    assert int(read_at(page, 42, 80)["x"]) == pytest.approx(x + 40, abs=1)


def test_two_fingers_zoom(show, browser):
    if browser.browser_type.name != "chromium":
        pytest.skip("only Chromium can be given two fingers")
    page = show(golden("v1-photo"), (144, 382))
    stage(page)
    touch = page.context.new_cdp_session(page)
    for kind, half in (("touchStart", 15), ("touchMove", 30), ("touchMove", 60), ("touchEnd", None)):
        fingers = [{"x": 72 + side * half, "y": 97} for side in (-1, 1)] if half else []
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    page.touchscreen.tap(112, 97)
    assert int(readout(page)["x"]) == pytest.approx(59.5 + 40 / 4, abs=1)


def test_exposure_and_missing_samples(show):
    radiance = np.full((20, 20, 3), 0.02, np.float32)
    radiance[:3], radiance[-6:, :10] = 500, np.nan
    page = show(inr.fit(radiance, input={"axes": "yxc", "colour": True}, relative_error=0.001), PHONE)
    press(page, "Samples")
    assert stage(page)[97, 100] == pytest.approx([118] * 3, abs=2)  # The median is 18% grey, in sRGB.
    slide(page, "Exposure", 1)
    assert stage(page)[97, 100] == pytest.approx([162] * 3, abs=2)
    assert read_at(page, 50, 165)["R"] == "no data"
    assert stage(page)[165, 50] == pytest.approx([64, 115, 178], abs=2)


def test_a_scan_in_time_with_channels(show):
    t, z, y, x, c = np.indices((3, 6, 8, 10, 2))
    scan = (1000 * c + 100 * t + 20 * z + 3 * y + x).astype(np.int16)
    page = show(inr.fit(scan, axes="tzyxc", max_error=0, labels=False), PHONE)
    page.mouse.click(30, 130)  # In the xy slice.
    page.keyboard.press("PageUp")
    slide(page, "Time", 2)
    slide(page, "Channel", 1)
    seen = readout(page)
    index = [int(seen[name]) for name in "tzyx"]
    assert index[:2] == [2, 4] and index[2] < 4 and index[3] < 4
    assert int(seen["value 2"]) == scan[*index, 1]
    assert seen["gradient (x, y, z)"] == "1, 3, 20"

    for name, value in (("low", 1000), ("high", 1510)):
        page.get_by_label(f"Window {name}").fill(str(value))
        page.get_by_label(f"Window {name}").dispatch_event("change")
    assert stage(page, 2)[60, 60, 0] == pytest.approx((scan[2, 4, 5, 6, 1] - 1000) / 2, abs=3)
    press(page, "Maximum")
    largest = stage(page, 3)[48, 50, 0]
    assert (scan[2, 3, 4, 5, 1] - 1000) / 2 - 8 < largest <= (scan[2, ..., 1].max() - 1000) / 2 + 1
    press(page, "Isosurface")
    slide(page, "Level", 1153)
    pixels = stage(page, 3)
    assert (pixels[..., 0] > pixels[..., 2] + 8).sum() + (pixels[..., 0] > 76).sum() > 200


def test_a_shape_is_traced_offset_cut_and_orbited(show):
    field = golden("v1-shape")
    page, size = show(field, (120, 260)), field.frame.extent.max()

    def surface_point():
        rows, columns = np.nonzero(np.ptp(stage(page)[:70], axis=-1) > 25)
        seen = read_at(page, *(int(each[len(each) // 2]) for each in (columns, rows + 1)))
        return np.array([float(seen[name]) for name in "xyz"])

    first = surface_point()
    assert abs(field(first)[0]) < 0.01 * size
    slide(page, "Offset", 0.04)
    assert field(surface_point())[0] == pytest.approx(0.04 * size, abs=0.01 * size)
    before = stage(page)
    page.keyboard.press("ArrowLeft")
    assert np.abs(stage(page) - before).mean() > 0.5
    press(page, "z")
    slide(page, "Cut at", 0.45)
    assert float(read_at(page, 60, 60)["z"]) == pytest.approx(field.bounds[0, 2] + 0.45 * size, abs=1e-3 * size)


def test_a_shape_has_its_colours(show):
    ball = trimesh.creation.icosphere(2)
    ball.visual.vertex_colors = np.where(ball.vertices[:, 1:2] > 0, [230, 20, 20], [20, 20, 230]).astype("u1")
    pixels = stage(show(inr.fit(ball, max_error=0.05), (120, 260)))
    upper, lower = (pixels[round(share * len(pixels)), 60] for share in (0.25, 0.75))
    assert upper[0] > 2 * upper[1:].max() and lower[2] > 2 * lower[:2].max()


def test_a_thin_wall_is_drawn_whole_though_its_distances_are_too_large(show):
    pixels = stage(show(thin_wall(1.4), (300, 460)))
    row, column = np.array(pixels.shape[:2]) // 2
    middle = pixels[row - 25 : row + 25, column - 25 : column + 25]
    assert middle[..., 0].min() > 120
    assert np.ptp(middle, axis=(0, 1)).max() < 15


def test_a_cut_along_chosen_axes_and_its_gradient(show):
    field = random_field([Lattice.uniform([3] * 4, 3)])
    page = show(field, (300, 460))
    page.get_by_label("Up", exact=True).select_option("x3")
    slide(page, "x2", field.bounds[0, 1])
    seen, point = read_at(page, 155, 110), field.bounds.mean(axis=0)
    point[:3] = float(seen["x1"]), field.bounds[0, 1], float(seen["x3"])
    assert float(seen["value"]) == pytest.approx(field(point)[0], abs=2e-3)
    gradient = [float(text) for text in seen["gradient (x1, x3)"].split(",")]
    assert gradient == pytest.approx(field.gradient(point)[0, [0, 2]], abs=0.02 * np.hypot(*gradient))
    values = stage(page)
    press(page, "Gradient")
    assert np.abs(stage(page) - values)[100:140, 130:170].mean() > 20
    assert page.evaluate("document.documentElement.scrollWidth") == 300


def test_texts_from_a_file_stay_text(show):
    field, text = golden("v3-declared"), "</script><b id=bold>$script \" ' & é</b><!--"
    grid = dataclasses.replace(field.frame.grid, unit=text, value_unit=text, channel_names=(text, text))
    page = show(Field(Record(record_of(field).model, dataclasses.replace(field.frame, grid=grid))), PHONE, name=text)
    read_at(page, 100, 97)
    assert (page.title(), page.text_content("h1"), page.locator("#bold").count()) == (text, text, 0)
    assert text in page.text_content("#readout")


def test_a_notebook_shows_the_page_in_a_sandbox(show):
    page = show(golden("v1-line")._repr_html_(), (220, 300))
    frame = page.frame_locator("iframe[sandbox=allow-scripts]")
    frame.locator("body[data-state=settled], body[data-state=refining]").wait_for()
    assert "770 float32" in frame.locator("dl").first.text_content()
    pixels = np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB"))
    assert ((pixels[..., 2] > 200) & (pixels[..., 0] < 120)).sum() > 50  # The curve.


def test_the_command_writes_or_opens_the_page(tmp_path, monkeypatch, capsys):
    file, opened = str(GOLDEN / "v1-photo.inrz"), []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("webbrowser.open", lambda address: opened.append(address) or True)
    Image.fromarray(inr.load(file).to_array() ^ 1).save("original.png")
    assert (main(["view", file, "original.png", "-o", "page.html"]), opened) == (0, [])
    text = (tmp_path / "page.html").read_text()
    assert "48.13 dB" in text and "1,100 bytes" in text and str(GOLDEN) not in text
    assert not re.search(r"https?://", text)
    assert main(["view", file]) == 0
    assert opened == [next(tmp_path.glob("inr-view-*/view.html")).as_uri()]

    monkeypatch.setattr("webbrowser.open", lambda _: False)
    assert main(["view", file]) == 1
    assert main(["view", file, "-o", "original.png"]) == 1
    assert re.search(r"found no browser.*\n.*end its name in \.html", capsys.readouterr().err)
