import cv2
import numpy as np
import pytest

import streamseg
from tests.helpers.standins import (
    create_disc_mask,
    create_disc_masks,
    write_predictions,
    write_video_directories,
)

MARKUP = "<img src=x onerror=alert(1)>$a_$"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    target_masks = {
        "seq2": create_disc_masks(5),
        "seq10": create_disc_masks(5),
        "seq11": create_disc_masks(4, clean=range(4)),
        MARKUP: create_disc_masks(3),
    }
    predicted_masks = {
        name: [
            cv2.blur(np.roll(create_disc_mask(index), shift, 1) * np.uint8(255), (3, 3))
            for index in range(len(masks))
        ]
        for shift, (name, masks) in zip((3, 1, 0, 6), target_masks.items(), strict=True)
    }
    root, saved = (
        write_video_directories(directory / "set", target_masks),
        write_predictions(directory / "saved", predicted_masks),
    )
    streamseg.evaluate(root, predictions=saved, report=directory / "report.html")
    return directory / "report.html"


def test_evaluation_report_works_offline_in_browser(report, browser):
    page = browser.new_page()
    requests, console_messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    page.on("pageerror", lambda error: console_messages.append(error))
    page.goto(report.as_uri())
    names = page.locator("table.sortable tbody th")
    for heading, order in (
        ("Dice", [MARKUP, "seq2", "seq10", "seq11"]),
        ("Dice", ["seq10", "seq2", MARKUP, "seq11"]),
        ("Video", [MARKUP, "seq2", "seq10", "seq11"]),
    ):
        page.get_by_role("button", name=heading).click()
        assert names.all_inner_texts() == order
    assert page.locator(".chart svg").count() == 4 + 2  # the timelines, the lesion curve and the ROC curve
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [480] * 8
    assert MARKUP in page.locator(".gallery figcaption").first.inner_text()

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    names.first.scroll_into_view_if_needed()
    page.locator(".scrolls").first.evaluate("element => element.scrollLeft = 400")
    assert 0 <= names.first.bounding_box()["x"] < 30
    page.locator(".gallery img").first.click()
    assert page.locator("#enlarged img").bounding_box()["height"] > 600
    page.keyboard.press("Escape")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert not console_messages


def test_evaluation_report_sorts_never_as_slowest_reaction(tmp_path, browser):
    root = write_video_directories(
        tmp_path / "set",
        {"seq1": create_disc_masks(3), "seq2": create_disc_masks(3), "seq3": create_disc_masks(3)},
    )
    found = [create_disc_mask(index) * np.uint8(255) for index in range(3)]
    empty = np.zeros_like(found[0])
    saved = write_predictions(
        tmp_path / "saved", {"seq1": found, "seq2": [empty] * 3, "seq3": [empty, *found[1:]]}
    )
    streamseg.evaluate(root, predictions=saved, report=tmp_path / "report.html")
    page = browser.new_page()
    page.goto((tmp_path / "report.html").as_uri())
    page.get_by_role("button", name="Reaction").dblclick()
    assert page.locator("table.sortable tbody th").all_inner_texts() == ["seq2", "seq3", "seq1"]
