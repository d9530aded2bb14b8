"""Headless Chromium, for the tests that look at a page."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("no chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


class Visit:
    """A page that can reach only what begins with `allowed`, and a record of what else it tried."""

    def __init__(self, browser, allowed, **options):
        self.requests, self.errors = [], []
        self.page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, **options})
        self.page.set_default_timeout(120_000)
        self.page.route(lambda url: not url.startswith(allowed), self._refuse)
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        # What the page's own policy blocks never becomes a request, but is reported here.
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("dialog", lambda dialog: (self.errors.append(f"dialog: {dialog.message}"), dialog.dismiss()))

    def _refuse(self, route):
        self.requests.append(route.request.url)
        route.abort()


def open_report(browser, path, **options):
    visit = Visit(browser, path.as_uri(), **options)
    visit.page.goto(path.as_uri())
    visit.page.wait_for_selector("body[data-drawn]", state="attached")
    return visit
