import tracemalloc
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from streamseg.reports import snapshots
from streamseg.reports.findings import Findings
from streamseg.reports.procedure import format_time, write_report
from streamseg.reports.snapshots import Snapshots
from streamseg.types import Box
from streamseg.video.images import RgbImage
from streamseg.video.synthetic import SyntheticColon
from tests.helpers.report_images import extract_images
from tests.helpers.scripted import DESCRIPTION, Script, collect_findings, create_detection, create_result


def render_report(path, frames, pixel_aspect=1):
    images = Snapshots(Fraction(pixel_aspect), find_view=False)
    write_report(
        path,
        DESCRIPTION | collect_findings(Findings(Script(), images), frames),
        images.get_by_finding_id(),
        None,
    )
    return path.read_text(encoding="utf-8")


@pytest.mark.parametrize("options", [[], ["--crop", "none"], ["--no-track"]])
def test_report_redacts_burned_in_name(cli, tmp_path, options):
    rgb = SyntheticColon(640, 360).render(3)[0]
    rgb[20:200:8, 10:80] = 0, 0, 255  # lines of blue, where a name would be
    (tmp_path / "frames").mkdir()
    for index in range(5):
        Image.fromarray(rgb).save(tmp_path / "frames" / f"{index}.bmp")
    report_path = tmp_path / "report.html"
    status, _, said = cli("run", tmp_path / "frames", "--report", report_path, "--sensitivity", 1, *options)
    assert status == 0 and str(report_path) in said
    images = extract_images(report_path.read_text(encoding="utf-8"))
    assert images
    assert all((image[..., 2] - image[..., :2].max(axis=2)).max() < 60 for image in images)
    greenest = [(image[..., 1] - image[..., 0]).max() for image in images]
    assert max(greenest[::2]) < 60 < min(greenest[1::2])
    assert cli("run", tmp_path / "frames", "--report", report_path)[0] == 1  # not replaced without --force


def test_report_omits_image_without_detected_view(tmp_path):
    report_path = render_report(
        tmp_path / "r.html", [create_result(0, create_detection(1), view=Box(0, 0, 0, 0))]
    )
    assert not extract_images(report_path) and '"has_images": false' in report_path


def test_report_applies_pixel_aspect_ratio(tmp_path):
    plain, _ = extract_images(
        render_report(tmp_path / "r.html", [create_result(0, create_detection(1))], pixel_aspect=1.5)
    )
    assert plain.shape == (100, 150, 3)


def test_snapshots_keep_highest_scores_above_limit(monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_SNAPSHOTS", 2)
    images = Snapshots(Fraction(1), find_view=False)
    lengths = {1: 2, 2: 9, 3: 1, 4: 5}
    frames = [
        create_result(50 * n + i, create_detection(n)) for n, length in lengths.items() for i in range(length)
    ]
    assert len(collect_findings(Findings(Script(), images), frames)["findings"]) == 4
    assert set(images.get_by_finding_id()) == {2, 4}


def test_snapshots_hold_first_best_and_last_frame_across_appearances():
    def create_frame(index, confidence):
        rgb = np.full((100, 100, 3), (250, index, 0), np.uint8)
        return create_result(index, create_detection(1, confidence), image=RgbImage(rgb))

    frames = [create_frame(0, 0.6), create_frame(20, 0.9), create_frame(40, 0.6), create_result(90)]
    frames += [create_frame(100, 0.7), create_frame(120, 0.6)]
    images = Snapshots(Fraction(1), find_view=False)
    collect_findings(Findings(Script(), images), frames)
    green_levels = [
        np.median(image[..., 1]) for image in extract_images('"'.join(images.get_by_finding_id()[1]))
    ]
    assert green_levels == pytest.approx([20, 20, 0, 120], abs=4)


def test_report_with_200_noisy_findings_is_under_10_mb(tmp_path):
    # Stronger noise would be blanked as text.
    noise = RgbImage(np.random.default_rng(0).integers(100, 156, (360, 450, 3), np.uint8))
    frames = (
        create_result(i, *[create_detection(i // 450 + 1)] * (i % 450 < 20), image=noise)
        for i in range(90_000)
    )
    assert render_report(tmp_path / "r.html", frames).count("data:image/jpeg") == 600
    assert (tmp_path / "r.html").stat().st_size < 10_000_000


def test_report_memory_is_independent_of_video_length(tmp_path):
    def measure_peak_bytes(count):
        tracemalloc.start()
        step = count // 10
        render_report(
            tmp_path / "r.html",
            (create_result(i, create_detection(i // step + 1, 0.5 + i / 1e6)) for i in range(count)),
        )
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    measure_peak_bytes(10)  # compiles the template
    assert measure_peak_bytes(10_000) < measure_peak_bytes(1_000) + 20_000


def test_format_time_uses_player_notation():
    assert [format_time(0), format_time(59.99), format_time(3847)] == ["0:00", "0:59", "1:04:07"]
    assert format_time(8.7, tenths=True) == "0:08.7"
