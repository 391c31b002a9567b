import json
from fractions import Fraction

import pytest

from streamseg.extraction.review_file import read_review
from streamseg.reports.findings import Findings
from streamseg.reports.procedure import write_report
from streamseg.reports.snapshots import Snapshots
from streamseg.video.sinks import open_video_sink
from tests.helpers.scripted import DESCRIPTION, Script, collect_findings, create_detection, create_result

sync_api = pytest.importorskip("playwright.sync_api")
NAME = "<img src=x onerror=alert(1)> & 100% #1?.mp4"


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Ten seconds. Finding n is seen from 2n seconds, at its best 0.4 s later. Its score grows with n."""
    report_directory = tmp_path_factory.mktemp("made") / "results"
    frames = [
        create_result(
            i,
            *[create_detection(i // 50, 0.9 + i / 2500 if i % 50 == 10 else 0.6)]
            * (50 <= i < 200 and i % 50 < 25),
        )
        for i in range(225)
    ] + [create_result(i, analysed=False) for i in range(225, 250)]
    video, images = report_directory / "videos" / "50% #1?.mp4", Snapshots(Fraction(1), find_view=False)
    with open_video_sink(video, Script()) as write:
        for frame in frames:
            write(frame, frame.frame.picture)
    summary = (
        DESCRIPTION | {"source": f"/Jane Doe/{NAME}"} | collect_findings(Findings(Script(), images), frames)
    )
    summary |= {"out_of_body": [{"start_seconds": 8, "end_seconds": 9}], "in_body_seconds": 9}
    summary["damage"] = {"frames": 1, "at_seconds": [0.5]}
    write_report(report_directory / "report.html", summary, images.get_by_finding_id(), video)
    write_report(
        report_directory / "lost.html", summary, images.get_by_finding_id(), report_directory / "gone.mp4"
    )
    write_report(
        report_directory / "clean.html",
        DESCRIPTION | collect_findings(Findings(Script()), frames[:50]),
        {},
        None,
    )
    return report_directory.rename(report_directory.with_name("moved"))


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        page, problems = context.new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:")) or problems.append(sent.url))
        yield page
        assert not problems


def get_playback_position(page):
    return page.evaluate("document.querySelector('video').currentTime")


def get_selected_id(page):
    return int(page.get_attribute(".card[aria-current]", "id").removeprefix("finding-"))


def get_card_statuses(page):
    return page.eval_on_selector_all(
        ".card", "cards => cards.map(card => [card.id.at(-1), card.dataset.status])"
    )


def open_report(page, directory):
    page.goto((directory / "report.html").as_uri())
    sync_api.expect(page.locator("video")).to_have_js_property("duration", 10)


def click_timeline(page, selector, seconds):
    box = page.locator(selector).bounding_box()
    page.click(selector, position={"x": box["width"] * seconds / 10, "y": 5})


def save_review(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Save review").click()
    download.value.save_as(path)
    return json.loads(path.read_text(encoding="utf-8"))


def test_report_controls_seek_video(page, directory):
    open_report(page, directory)
    page.click("#finding-2")
    assert get_playback_position(page) == pytest.approx(4.4, abs=0.01)
    click_timeline(page, "#bars", 1.8)  # beside the first bar
    assert get_playback_position(page) == pytest.approx(2.4, abs=0.01)
    for key, expected_id in [("ArrowRight", 2), ("j", 1), ("j", 1), ("k", 2), ("k", 3), ("ArrowLeft", 2)]:
        page.keyboard.press(key)
        assert get_selected_id(page) == expected_id
        assert get_playback_position(page) == pytest.approx(2 * expected_id + 0.4, abs=0.01)
    click_timeline(page, "#ticks", 9.5)
    assert get_playback_position(page) == pytest.approx(9.5, abs=0.05)
    page.keyboard.press("ArrowLeft")  # from the playhead, not from the selected finding
    assert get_selected_id(page) == 3
    page.keyboard.press("Enter")
    sync_api.expect(page.locator("video")).to_have_js_property("paused", False)


def test_report_keys_work_while_video_has_focus(page, directory):
    open_report(page, directory)
    page.locator("video").focus()
    page.keyboard.press("ArrowRight")
    assert get_playback_position(page) == pytest.approx(2.4, abs=0.01)
    for is_paused in (False, True):
        page.keyboard.press("Space")
        sync_api.expect(page.locator("video")).to_have_js_property("paused", is_paused)
    assert page.evaluate("scrollY") == 0


def test_report_sorts_filters_and_zooms(page, directory):
    open_report(page, directory)
    assert [number for number, _ in get_card_statuses(page)] == ["3", "2", "1"]
    page.select_option("#sort", "time")
    page.keyboard.press("r")
    page.select_option("#status", "undecided")
    assert get_card_statuses(page) == [["2", "undecided"], ["3", "undecided"]]
    assert page.inner_text("#list-count") == "2 of 3 listed, 1 hidden by filters"
    assert page.locator("#bars .bar:visible").count() == 2
    width = page.locator("#timeline").bounding_box()["width"]
    page.keyboard.press("+")
    assert page.locator("#timeline").bounding_box()["width"] == pytest.approx(2 * width, abs=1)
    assert page.locator("#bars .damaged, #bars .out-of-body").count() == 2


def test_review_survives_reload_and_round_trips_through_file(page, directory, tmp_path):
    open_report(page, directory)
    page.fill("#note", NAME)
    page.keyboard.press("Enter")
    page.keyboard.press("m")  # merges 3 into 2, and selects 2
    for key in "acrf":
        page.keyboard.press(key)
    page.fill("#mark-list input", NAME)
    expected = [["3", "merged"], ["2", "accepted"], ["1", "rejected"]]
    page.reload()
    assert get_card_statuses(page) == expected
    assert page.input_value("#note") == page.input_value("#mark-list input") == NAME
    saved = save_review(page, tmp_path / "review.json")
    assert saved["withdrawal_seconds"] == pytest.approx(10 - 2.4 - 1, abs=0.01)  # 1 s is outside the body
    assert page.inner_text("#withdrawal dd") == "0:06"
    review = read_review(tmp_path / "review.json")
    assert [finding.decision for finding in review.findings] == ["rejected", "accepted", "accepted"]
    assert review.missed[0].seconds == pytest.approx(2.4, abs=0.01)

    page.evaluate("localStorage.clear()")
    page.reload()
    page.set_input_files("#review-file", tmp_path / "review.json")
    sync_api.expect(page.locator("#finding-1")).to_have_attribute("data-status", "rejected")
    assert get_card_statuses(page) == expected


def test_report_refuses_invalid_review_and_keeps_decisions(page, directory, tmp_path):
    open_report(page, directory)
    saved = save_review(page, tmp_path / "review.json")
    page.keyboard.press("a")
    for cause, text in {
        "not valid JSON": json.dumps(saved)[:-9],
        "not a streamseg review": "null",
        "format_version is 2": json.dumps(saved | {"format_version": 2}),
        "another video": json.dumps(saved | {"source": {"fingerprint": "0", "name": NAME}}),
        "another model": json.dumps(saved | {"model": {"sha256": "0", "name": "other"}}),
        "other findings": json.dumps(saved | {"findings_sha256": "0"}),
        "finding 1 is invalid": json.dumps(saved).replace('"merged_into": null', '"merged_into": 9', 1),
        "missed is invalid": json.dumps(saved | {"missed": [None]}),
    }.items():
        (tmp_path / "invalid.json").write_text(text, encoding="utf-8")
        page.set_input_files("#review-file", tmp_path / "invalid.json")
        sync_api.expect(page.locator("#message")).to_contain_text(cause)
    assert get_card_statuses(page)[0] == ["3", "accepted"]


@pytest.mark.parametrize(("width", "height"), [(340, 700), (844, 360), (1300, 700)])
def test_report_fits_viewport_and_shows_decision_buttons(page, directory, width, height):
    page.set_viewport_size({"width": width, "height": height})
    open_report(page, directory)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("video").bounding_box()["height"] > 200
    page.click("#finding-1")
    sync_api.expect(page.get_by_role("button", name="Accept", exact=True)).to_be_in_viewport()


def test_report_escapes_source_name_and_omits_directory(page, directory):
    page.goto((directory / "report.html").as_uri())
    assert page.inner_text("h1") == f"Review of {NAME}"
    assert "Jane Doe" not in page.content()
    assert "scripted" in page.inner_text(".facts")


def test_report_shows_missing_video_and_no_findings_messages(page, directory):
    page.goto((directory / "lost.html").as_uri())
    sync_api.expect(page.locator("#no-video")).to_be_visible()
    page.goto((directory / "clean.html").as_uri())
    page.click("#timeline")
    assert "No findings" in page.inner_text("main")
