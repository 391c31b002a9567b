"""Outputs never delete or replace what an earlier run of the same source did not write."""

import numpy as np
import pytest
from PIL import Image

import streamseg
from streamseg import StreamsegError
from tests.helpers.clips import read_files, write_clip
from tests.helpers.standins import create_disc_masks, save_pairs


def test_force_on_one_image_keeps_other_masks(segmenter, tmp_path):
    save_pairs(tmp_path, "frames/{:06}.png", None, create_disc_masks(4))
    options = {"masks": tmp_path / "out", "segmenter": segmenter}
    streamseg.run(tmp_path / "frames", stills=True, **options)
    expected = read_files(tmp_path / "out", "00000[1-3].png")
    streamseg.run(tmp_path / "frames/000000.png", force=True, **options)
    assert len(expected) == 3 and read_files(tmp_path / "out", "00000[1-3].png") == expected
    with Image.open(tmp_path / "out/000000.png") as image:
        image.verify()  # checks every chunk's CRC


def test_force_keeps_masks_of_another_video(segmenter, tmp_path, caplog):
    options = {"masks": tmp_path / "out", "segmenter": segmenter, "force": True}
    streamseg.run(write_clip(tmp_path / "long.mp4", 6), **options)
    streamseg.run(write_clip(tmp_path / "short.mp4", 2), **options)
    assert len(list((tmp_path / "out").iterdir())) == 6
    assert "Kept 4 files" in caplog.text


@pytest.mark.parametrize(
    ("frames", "masks", "source", "option", "output"),
    [
        ("images/{}.png", "masks/{}.png", "", "masks", "masks"),
        ("images/{}.png", "masks/{}.png", "images", "output", "masks"),
        ("images/{}.png", "masks/{}.png", "images/0.png", "output", "masks/0.png"),
        ("images/{}.png", "masks/{}.jpg", "", "masks", "masks/new"),
        ("images/{}.png", "masks/{}.png", "", "masks", "link"),
        ("images/{}.png", "annotations/{}.png", "images", "masks", "annotations"),
        ("images/{}.png", "segmentations/{}.png", "images", "masks", "segmentations"),
        ("Frame/case1/{}.jpg", "GT/case1/{}.png", "Frame/case1", "masks", "GT/case1"),
        ("1-{}.png", "1-{}_mask.png", "1-0.png", "output", "1-0_mask.png"),
    ],
)
def test_run_refuses_output_in_annotations(segmenter, tmp_path, frames, masks, source, option, output):
    save_pairs(tmp_path, frames, masks, create_disc_masks(2))
    if output == "link":
        (tmp_path / "link").symlink_to("masks")
    expected = read_files(tmp_path, "*.*")
    with pytest.raises(StreamsegError, match="input's annotation"):
        streamseg.run(tmp_path / source, force=True, segmenter=segmenter, **{option: tmp_path / output})
    assert read_files(tmp_path, "*.*") == expected


def test_source_without_files_refuses_output_in_annotations(segmenter, tmp_path):
    save_pairs(tmp_path, "images/{}.png", "masks/00000{}.png", create_disc_masks(2))
    expected, frames = read_files(tmp_path, "*.*"), [np.zeros((32, 32, 3), np.uint8)] * 2
    with pytest.raises(StreamsegError, match="input's annotation"):
        streamseg.run(frames, masks=tmp_path / "masks", force=True, segmenter=segmenter)
    assert read_files(tmp_path, "*.*") == expected


def test_force_replaces_own_masks_beside_images(segmenter, tmp_path):
    save_pairs(tmp_path, "images/{}.png", None, create_disc_masks(2))
    for _ in range(2):
        summary = streamseg.run(
            tmp_path / "images", masks=tmp_path / "masks", force=True, segmenter=segmenter
        )
        assert summary["frames_written"] == 2


def test_mask_is_replaced_without_writing_through_link(segmenter, tmp_path):
    save_pairs(tmp_path, "frames/{}.png", None, create_disc_masks(1))
    (original := tmp_path / "original").write_text("kept")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/0.png").hardlink_to(original)
    streamseg.run(tmp_path / "frames", masks=tmp_path / "out", force=True, segmenter=segmenter)
    assert original.read_text() == "kept"
