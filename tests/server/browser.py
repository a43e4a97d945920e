"""Helpers for tests that use a page in Chromium."""

import shutil
from contextlib import contextmanager

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
LAPTOP = {"viewport": {"width": 1280, "height": 720}}
TABLET = {"viewport": {"width": 820, "height": 1180}, "has_touch": True}
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_TIMEOUT_MS = 30_000


@contextmanager
def launch_browser():
    if not CHROMIUM_PATH:
        pytest.skip("needs chromium on PATH")
    expect.set_options(timeout=_TIMEOUT_MS)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM_PATH, args=_OFFLINE_FLAGS)


@contextmanager
def open_page(browser, url, device=LAPTOP, path=""):
    """Yield a page, and afterward check that it had no script error and contacted only `url`."""
    with browser.new_context(locale="en-GB", **device) as context:
        context.set_default_timeout(_TIMEOUT_MS)
        page, page_errors, requested_urls = context.new_page(), [], []
        page.on("pageerror", lambda error: page_errors.append(error.stack))
        page.on("request", lambda request: requested_urls.append(request.url))
        page.goto(url + path)
        try:
            yield page
        finally:
            assert page_errors == []
        assert all(item.removeprefix("blob:").startswith(url) for item in requested_urls)


def press_keys(page, *keys):
    """Press each of `keys` in the review page, and wait for its effect."""
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def wait_until_idle(page):
    page.evaluate(
        """async (timeout) => {
          const deadline = performance.now() + timeout;
          const getText = (id) => document.getElementById(id).textContent;
          do {
            if (performance.now() > deadline) throw new Error("the page is still busy");
            await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
          } while (getText("save-status") === "Saving…" || getText("notice") === "Loading…");
          await new Promise(requestAnimationFrame);
        }""",
        _TIMEOUT_MS,
    )


def find_button(page, name):
    return page.get_by_role("button", name=name, exact=True)
