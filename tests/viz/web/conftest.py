"""A real browser in software rendering: the chromium on PATH or, with VIEWER_BROWSER=firefox-esr, that Firefox.

Firefox 153 needs Playwright 1.58: later ones send it a command that it does not know.
"""

import os
import shutil

import pytest

from inr.models.record import record_of
from inr.viz.page import to_page

FLAGS = [
    *("--use-angle=swiftshader", "--enable-unsafe-swiftshader"),
    # Without these, chromium itself calls its makers.
    *("--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    "--disable-sync",
]
# With no display, Firefox gets WebGL 2 only from Mesa's EGL.
FIREFOX_VARIABLES = {"MOZ_WEBGL_FORCE_EGL": "1", "EGL_PLATFORM": "surfaceless", "LIBGL_ALWAYS_SOFTWARE": "1"}
FIREFOX_PREFERENCES = {"webgl.force-enabled": True, "gfx.x11-egl.force-enabled": True, "network.dns.disabled": True}


@pytest.fixture(scope="module")
def browser():
    name = os.environ.get("VIEWER_BROWSER", "chromium")
    if (program := shutil.which(name) or shutil.which(f"{name}-browser")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"the viewer's tests need {name} on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        if "firefox" in name:
            settings = {"env": os.environ | FIREFOX_VARIABLES, "firefox_user_prefs": FIREFOX_PREFERENCES}
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=program, **settings)
        else:
            yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(has_touch=True)
    page.set_default_timeout(60_000)
    return page


@pytest.fixture
def show(tab, tmp_path):
    """Opens a field's page, or any other HTML. By default the window has no room to draw in, which saves time.

    Afterwards it checks that the page raised no error and asked for nothing but itself.
    """
    path, requests, errors = tmp_path / "page.html", [], []
    listeners = {
        "request": lambda request: requests.append(request.url),
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: message.type == "error" and errors.append(message.text),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(field, size=(100, 40), **options):
        path.write_text(field if isinstance(field, str) else to_page(record_of(field), **options))
        tab.goto("about:blank")  # Or the last page would be drawn again at the new size.
        tab.set_viewport_size({"width": size[0], "height": size[1]})
        tab.goto(path.as_uri())
        if not isinstance(field, str):
            body = tab.wait_for_selector("body:not([data-state=loading])", state="attached")
            assert body.get_attribute("data-state") != "failed", tab.text_content("#message")
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert (set(requests) - {path.as_uri()}, errors) == (set(), [])
