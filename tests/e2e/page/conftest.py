"""One headless Chromium, which can reach only loopback, and the servers that it talks to."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from checkpoints import scripted
from serving import Server

from .driver import TURNS, Browser

PROGRAMS = ["chromium-headless-shell", "chromium", "chromium-browser"]  # the lightest first
ISOLATED = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


# Not the session's: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="package")
def new_browser():
    path = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if not path:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("Chromium is not installed: run scripts/setup test")

    @contextlib.contextmanager
    def start():
        with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
            browser = Browser(context)
            yield browser
        assert browser.faults == []

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", *ISOLATED]
        ) as chromium,
    ):
        yield start


@pytest.fixture(scope="package")
def model(tmp_path_factory, shared_data):
    return scripted.write(tmp_path_factory.mktemp("scripted"), shared_data, "kimi", TURNS)


@pytest.fixture(scope="package")
def server(synod, model):
    with Server(synod, model, "-t", 1, "-ub", 256) as server:
        yield server


@pytest.fixture
def guarded_server(serve, model, tmp_path):
    """It needs a key, and has two models."""
    presets = tmp_path / "presets.ini"
    presets.write_text(f"[first]\nmodel = {model}\n[second]\nmodel = {model}\n")
    return serve("--models-preset", presets, "--api-key", "sésame", "-t", 1)


@pytest.fixture
def browser(new_browser):
    with new_browser() as browser:
        yield browser


@pytest.fixture
def chat(browser, server):
    return browser.open(server)
