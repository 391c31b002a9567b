"""Tracks are rendered by FFmpeg's `ass` filter, and compared with the overlay that `draw_overlay` draws."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest

import streamseg
from streamseg.overlay.drawing import AMBER, GREEN, Style, draw_overlay
from streamseg.overlay.subtitles import create_subtitle_sink
from streamseg.sources import open_source
from streamseg.types import Box, Detection
from streamseg.video.images import RgbImage
from streamseg.video.source import EndReason
from tests.helpers import scripted
from tests.helpers.media import needs_ffmpeg, read_log, read_video, run_ffmpeg, write_clip

pytestmark = needs_ffmpeg

ROWS, COLUMNS = np.ogrid[-15:16, -20:21]
RING = (np.hypot(ROWS / 15, COLUMNS / 20) <= 1) & (np.hypot(ROWS, COLUMNS - 4) > 7)


def write_black_clip(path, rate=25, filters="null", frame_count=24):
    source = f"color=black:s=192x128:r={rate},{filters}"
    run_ffmpeg(
        "-f",
        "lavfi",
        "-i",
        source,
        "-frames:v",
        frame_count,
        "-vsync",
        "passthrough",
        "-c:v",
        "libx264",
        path,
    )
    return path


def render_track(clip, track, shape):
    filters = f"format=rgb24,ass={track}"
    data = run_ffmpeg("-i", clip, "-vf", filters, "-vsync", "passthrough", "-f", "rawvideo", "-")
    return np.frombuffer(data, np.uint8).reshape(-1, *shape)


def select_colour(image, colour):
    return np.abs(image.astype(int) - colour).max(axis=-1) < 100


def measure_distance(first, second):
    """Return the Hausdorff distance between two masks, in pixels."""
    assert first.any() and second.any()
    return max(
        cv2.distanceTransform((~target).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[points].max()
        for points, target in ((first, second), (second, first))
    )


def create_results(source):
    """Return a result per frame, with a ring that moves, and none on every third frame."""
    results = []
    for frame in source.frames():
        ring = Detection(Box(10 + 11 * (frame.index % 7), 20 + 2 * frame.index, 41, 31), 0.9, RING, 1)
        detections = [ring] * (frame.index % 3 != 1)
        image = RgbImage(frame.picture.to_rgb())
        results.append(scripted.create_result(frame.index, *detections, image=image, seconds=frame.pts))
    source.close()
    return results


def write_track(path, source, results, **style):
    with create_subtitle_sink(path, source, Style(**style)) as sink:
        for result in results:
            sink(result, result.frame.picture)
    return path


@pytest.mark.parametrize(
    ("name", "rate", "filters", "rotation"),
    [
        ("plain.mp4", 25, "null", 0),
        ("60hz.mp4", 60, "null", 0),
        ("ntsc.mkv", "60000/1001", "null", 0),
        ("90hz.mp4", 90, "null", 0),
        ("offset.ts", 50, "null", 0),
        ("variable.mp4", 60, r"select=lt(mod(n*n\,17)\,5)", 0),
        ("anamorphic.mp4", 25, "setsar=64/45", 0),
        ("rotated.mp4", 25, "null", 90),
        ("rotated-anamorphic.mp4", 25, "setsar=64/45", 270),
    ],
)
def test_subtitle_sink_matches_overlay(tmp_path, name, rate, filters, rotation):
    clip = write_black_clip(tmp_path / name, rate, filters)
    if rotation:
        # The track header's display matrix is patched, because FFmpeg's option for it varies by version.
        data, sign = bytearray(clip.read_bytes()), 1 if rotation == 90 else -1
        offset = data.index(b"tkhd") + 44
        data[offset : offset + 20] = (np.array([0, sign, 0, -sign, 0]) << 16).astype(">i4").tobytes()
        clip.write_bytes(data)
    results = create_results(source := open_source(clip))
    shape = (192, 128, 3) if rotation else (128, 192, 3)
    images = render_track(clip, write_track(tmp_path / "a.ass", source, results, box=True), shape)
    for image, result in zip(images, results, strict=True):
        assert image.any() == bool(result.detections)
        if result.detections:
            expected = draw_overlay(result, Style(box=True)).to_rgb()
            assert measure_distance(select_colour(image, GREEN), select_colour(expected, GREEN)) <= 1.5


def test_subtitle_sink_fills_regions_but_not_holes(tmp_path):
    results = create_results(source := open_source(clip := write_black_clip(tmp_path / "a.mp4")))
    image = render_track(clip, write_track(tmp_path / "a.ass", source, results, fill=0.25), (128, 192, 3))[0]
    assert np.allclose(image[35, 18], np.multiply(GREEN, 0.25), atol=2) and not image[35, 34].any()


def test_subtitle_sink_marks_unanalysed_frames(tmp_path):
    results = create_results(source := open_source(clip := write_black_clip(tmp_path / "a.mp4", 60)))
    for index in (2, 3, 8):  # a live source's unanalysed results have a placeholder image
        results[index] = scripted.create_result(index, analysed=False, seconds=results[index].frame.pts)
    results[3] = replace(results[3], frame=replace(results[3].frame, has_signal=False))
    source.end_reason = EndReason.DURATION_LIMIT
    track = write_track(tmp_path / "a.ass", source, results[2:12] + results[14:20])
    images = render_track(clip, track, (128, 192, 3))
    marked_indices = [index for index, image in enumerate(images) if select_colour(image[-1], AMBER).all()]
    assert marked_indices == [0, 1, 2, 3, 8, 12, 13, 20, 21, 22, 23]
    assert not select_colour(images[marked_indices], GREEN).any()
    assert track.read_text().count("NO SIGNAL") == 1


def test_subtitle_sink_loses_no_outline_above_100_hz(tmp_path, caplog):
    results = create_results(source := open_source(clip := write_black_clip(tmp_path / "a.mp4", 120)))
    images = render_track(clip, write_track(tmp_path / "a.ass", source, results), (128, 192, 3))
    for image, result in zip(images, results, strict=True):
        expected = draw_overlay(result, Style()).to_rgb()
        assert image[expected[..., 1] == 255].any(axis=-1).all()
    assert "centiseconds" in caplog.text


def test_subtitle_sink_scales_frames_of_another_size(tmp_path):
    images = [RgbImage(np.zeros((128 * scale, 192 * scale, 3), np.uint8)) for scale in (1, 2)]
    results = [
        scripted.create_result(index, scripted.create_detection(1, box=(40 << index,) * 4), image=image)
        for index, image in enumerate(images)
    ]
    track = write_track(tmp_path / "a.ass", scripted.Script(), results)
    rendered = render_track(write_black_clip(tmp_path / "a.mp4", frame_count=2), track, (128, 192, 3))
    assert measure_distance(*select_colour(rendered, GREEN)) <= 2  # the second line is thinner


def test_subtitle_sink_formats_hours(tmp_path):
    result = scripted.create_result(0, scripted.create_detection(1), seconds=Fraction(372_345, 100))
    assert (
        ",1:02:03.44,1:02:03.49," in write_track(tmp_path / "a.ass", scripted.Script(), [result]).read_text()
    )


def test_run_writes_subtitle_track(cli, segmenter, tmp_path):
    clip, track = write_clip(tmp_path / "a.mp4", 5), tmp_path / "a.ass"
    assert cli("run", clip, "-o", track, "--engine", "cpu", "--log", tmp_path / "a.jsonl")[0] == 0
    streamseg.run(clip, tmp_path / "overlay.mp4", segmenter=segmenter)
    assert all(line["detections"] for line in read_log(tmp_path / "a.jsonl"))
    images = render_track(clip, track, (256, 320, 3))
    for image, (_, expected) in zip(images, read_video(tmp_path / "overlay.mp4"), strict=True):
        assert measure_distance(select_colour(image, GREEN), select_colour(expected, GREEN)) <= 2


@pytest.mark.parametrize("options", [{"blank_outside": True}, {"fps": 10}])
def test_subtitles_reject_unsupported_options(segmenter, tmp_path, options):
    clip, message = write_clip(tmp_path / "a.mp4", 1), f"{min(options)} needs an overlay video"
    with pytest.raises(streamseg.UsageError, match=message):
        streamseg.run(clip, tmp_path / "a.ass", segmenter=segmenter, **options)
    with pytest.raises(streamseg.UsageError, match=message):
        streamseg.run_batch(clip, tmp_path / "out", subtitles=True, **options)
    assert list(tmp_path.iterdir()) == [clip]
