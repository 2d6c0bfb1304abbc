"""What a user does with the viewer's page, and what they see on it."""

import io

import numpy as np
from PIL import Image

PHONE = 200, 380
"""The stage is then 200 x 195, at the top."""


def stage(page, pane=0):
    """A pane's pixels, once it is drawn at full resolution."""
    page.wait_for_selector("body[data-state=settled], body[data-state=refining]")
    box = page.locator(".pane").nth(pane).bounding_box()
    return np.asarray(Image.open(io.BytesIO(page.screenshot(clip=box))).convert("RGB")).astype(int)


def readout(page):
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return {
        text[: text.index("=")].strip(): text[text.index("=") + 1 :]
        for text in page.eval_on_selector_all(
            "#readout span", "all => all.map((span) => `${span.firstChild.data}=${span.lastChild.textContent}`)"
        )
    }


def read_at(page, x, y):
    page.mouse.move(x + 0.25, y + 0.25)  # Off the border between two samples.
    return readout(page)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.dispatch_event("click")


def slide(page, name, value):
    script = "(input, value) => { input.value = value; input.dispatchEvent(new Event('input')); }"
    page.get_by_role("slider", name=name, exact=True).evaluate(script, value)
