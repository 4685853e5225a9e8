import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.report.planted import HOSTILE

_OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


def test_the_page_sorts_offline_and_shows_markup_as_text(signal, hostile):
    chromium = shutil.which("chromium")
    if not chromium:
        assert not os.environ.get("LAYERPROBE_TEST_DATA"), "chromium is not on the PATH"
        pytest.skip("needs chromium on the PATH")
    addresses = [(results.path / "report.html").as_uri() for results in (signal, hostile)]
    requests, complaints = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror"):
            page.on(event, lambda what: complaints.append(str(what)))
        page.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))

        page.goto(addresses[0])
        layers = page.locator("#scores tbody td:nth-child(2)")
        scores = signal.scores().droplevel([0, 2])["table"]
        assert layers.all_inner_texts() == list(scores.index)
        button = page.locator("#scores").get_by_role("button", name="Test")
        button.click()
        assert scores[layers.all_inner_texts()].tolist() == sorted(scores, reverse=True)
        button.press("Enter")
        assert scores[layers.all_inner_texts()].tolist() == sorted(scores)
        assert page.locator("#scores [aria-sort]").get_attribute("aria-sort") == "ascending"

        page.goto(addresses[1])
        for where in ("#findings", "#heatmap", "#curves", "#examples table", "#protocol"):
            assert HOSTILE in page.locator(where).first.inner_text()
        assert "<b>&\\" in page.locator("#examples").inner_text()
        assert page.locator("script").count() == 1 and not page.locator("b, i, img").count()
    assert (requests, complaints) == (addresses, [])
