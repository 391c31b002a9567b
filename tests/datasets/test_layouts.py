import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from streamseg.datasets.layouts import list_frames, open_dataset
from streamseg.errors import StreamsegError, UsageError
from tests.helpers import standins
from tests.helpers.standins import create_disc_mask, create_disc_masks, render_frame, save, save_pairs

MASKS = create_disc_masks(11)

# For each layout: whether it is stills, and each sequence's name with the patterns of its frames and masks.
LAYOUTS = {
    "video clinicdb": (False, {n: (f"{n}/{n}-{{}}.png", f"{n}/{n}-{{}}_mask.png") for n in ("1", "2", "10")}),
    "video clinicdb, loosely": (False, {"3": ("3/3_{}.PNG", "3/003-{:04}_MASK.png")}),
    "video clinicdb, repacked": (
        False,
        {n: (f"images/00{n}-{{:04}}.png", f"masks/00{n}-{{:04}}_polyp.png") for n in "12"},
    ),
    "sun-seg": (
        False,
        {
            name: (
                f"{part}/Frame/{case}/c_2018_a1_image{{}}.jpg",
                f"{part}/GT/{case}/c_2018_a1_image{{}}.png",
            )
            for name, part, case in [
                ("TestEasyDataset/Seen/case2_1", "TestEasyDataset/Seen", "case2_1"),
                ("case10", "TestEasyDataset/Unseen", "case10"),
                ("TestHardDataset/Seen/case2_1", "TestHardDataset/Seen", "case2_1"),
            ]
        },
    ),
    "polypgen": (
        False,
        {
            "seq1_neg": ("sequenceData/negativeOnly/seq1_neg/s{}.jpg", None),
            "seq2": (
                "sequenceData/positive/seq2/images_seq2/{}_endo.jpg",
                "sequenceData/positive/seq2/masks_seq2/{}_endo_mask.jpg",
            ),
        },
    ),
    "clinicdb": (True, {"set": ("Original/{}.tif", "Ground Truth/{}.tif")}),
    "etis": (True, {"set": ("ETIS-LaribPolypDB/{}.tif", "Ground Truth/p{}.tif")}),
    "kvasir": (True, {"set": ("images/cju{}x.jpg", "masks/cju{}x.jpg")}),
    "pranet": (
        True,
        {n: (f"{n}/images/{{}}.png", f"{n}/masks/{{}}.png") for n in ("CVC-300", "CVC-ColonDB", "Kvasir")},
    ),
    "a pair for each video": (False, {n: (f"{n}/images/{{}}.jpg", f"{n}/masks/{{}}.png") for n in "ab"}),
    "isic": (
        True,
        {
            "set": (
                "ISIC2018_Task1-2_Training_Input/ISIC_{:07}.jpg",
                "ISIC2018_Task1_Training_GroundTruth/ISIC_{:07}_segmentation.png",
            )
        },
    ),
    "isic, two splits": (
        True,
        {
            f"ISIC2018_Task1-2_{split}_Input": (
                f"ISIC2018_Task1-2_{split}_Input/" * 2 + "ISIC_{:07}.jpg",
                f"ISIC2018_Task1_{split}_GroundTruth/ISIC_{{:07}}_segmentation.png",
            )
            for split in ("Test", "Training")
        },
    ),
}


def write_layout(root, layout):
    for frames, masks in LAYOUTS[layout][1].values():
        save_pairs(root, frames, masks, MASKS, start=1)
    return root


def add_system_files(root):
    for directory in [root, *filter(lambda path: path.is_dir(), root.rglob("*"))]:
        for name in (".DS_Store", "Thumbs.db", "LICENSE.txt", "._1.png"):
            (directory / name).write_bytes(b"junk")
    save(root / "__MACOSX/images/1.png", create_disc_mask(0))


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_open_dataset_pairs_frames_with_masks_in_order(tmp_path, layout, wrapped):
    root = write_layout(tmp_path / "set", layout)
    add_system_files(root)
    stills, sequences = LAYOUTS[layout]
    dataset = open_dataset(tmp_path if wrapped else root)
    assert dataset.stills == stills
    assert [sequence.name.removeprefix("set/") for sequence in dataset.sequences] == list(sequences)
    for sequence, (_, has_masks) in zip(dataset.sequences, sequences.values(), strict=True):
        for (_, rgb, mask), expected in zip(sequence.iterate_labelled_images(), MASKS, strict=True):
            assert ((rgb[..., 1] > 135) == expected).all()
            assert (mask == (expected & bool(has_masks))).all()


def test_open_dataset_pairs_wmv_frames_by_decode_order(tmp_path):
    target_masks = standins.write_asu_mayo(tmp_path)
    dataset = open_dataset(tmp_path)
    assert not dataset.stills and [sequence.name for sequence in dataset.sequences] == list(target_masks)
    for sequence in dataset.sequences:
        for (_, rgb, mask), expected in zip(
            sequence.iterate_labelled_images(), target_masks[sequence.name], strict=True
        ):
            assert (mask == expected).all() and ((rgb[..., 1] > 135) == expected).all()


def test_open_dataset_separates_videos_in_one_directory(tmp_path):
    for name, count in (("wp_1", 3), ("wp_1_V2", 4)):
        standins.save_wmv(tmp_path / f"{name}.wmv", list(map(render_frame, create_disc_masks(count))))
        standins.save_all(tmp_path, f"GT/{name}_frame_{{}}_GT.tiff", create_disc_masks(count), start=1)
    assert [(sequence.name, len(sequence.masks)) for sequence in open_dataset(tmp_path).sequences] == [
        ("wp_1", 3),
        ("wp_1_V2", 4),
    ]


def test_open_dataset_reads_mistagged_tiffs_in_colour(tmp_path):
    mask = create_disc_mask(1, (47, 65))
    standins.save_mistagged_tiff(tmp_path / "Original/1.tif", render_frame(mask))
    standins.save_mistagged_tiff(tmp_path / "Ground Truth/1.tif", np.dstack([mask * np.uint8(255)] * 3))
    ((_, rgb, decoded_mask),) = open_dataset(tmp_path).sequences[0].iterate_labelled_images()
    assert (rgb == render_frame(mask)).all() and (decoded_mask == mask).all()


def read_all_frames(root):
    return [list(sequence.iterate_labelled_images()) for sequence in open_dataset(root).sequences]


@pytest.mark.parametrize(
    ("layout", "corrupt", "message"),
    [
        ("video clinicdb", lambda root: (root / "2/2-7_mask.png").unlink(), "no mask for 2-7.png"),
        ("video clinicdb", lambda root: (root / "2/2-7.png").unlink(), "no frame for the mask 2-7_mask.png"),
        ("video clinicdb", lambda root: save(root / "7/7-1.png", create_disc_mask(0)), "no masks for .*7"),
        (
            "etis",
            lambda root: save(root / "Ground Truth/3.tif", create_disc_mask(0)),
            "3.tif and p3.tif .* same frame",
        ),
        ("etis", lambda root: (root / "Ground Truth/p3.tif").write_text("x"), "cannot read .*p3.tif"),
        (
            "kvasir",
            lambda root: save(root / "masks/cju2x.jpg", create_disc_mask(0).T),
            "cju2x.jpg is 48×64, but .* 64×48",
        ),
        ("kvasir", lambda root: shutil.rmtree(root / "images"), "no frames for the masks"),
        ("a pair for each video", lambda root: shutil.rmtree(root / "b/masks"), "no masks for .*b.images"),
        (
            "sun-seg",
            lambda root: shutil.rmtree(root / "TestEasyDataset/Unseen/GT/case10"),
            "masks for .*case10",
        ),
        (
            "sun-seg",
            lambda root: save(root / "TestEasyDataset/Seen/GT/case9/1.png", create_disc_mask(0)),
            "frames for .*case9",
        ),
        ("pranet", lambda root: write_layout(root, "a pair for each video"), "both stills .* and videos"),
    ],
)
def test_open_dataset_names_unpaired_files(tmp_path, layout, corrupt, message):
    corrupt(write_layout(tmp_path, layout))
    with pytest.raises(StreamsegError, match=message):
        read_all_frames(tmp_path)


def test_open_dataset_rejects_offset_mask_numbers(tmp_path):
    standins.save_all(tmp_path, "images/{}.png", map(render_frame, MASKS), start=0)
    standins.save_all(tmp_path, "masks/{}.png", MASKS, start=1)
    with pytest.raises(StreamsegError, match=r"no mask for 0\.png.*no frame for the mask 11\.png"):
        open_dataset(tmp_path)


def test_open_dataset_reports_polypgen_stills_as_unread(tmp_path):
    save_pairs(
        write_layout(tmp_path, "polypgen") / "data_C1", "images_C1/a{}.jpg", "masks_C1/a{}_mask.jpg", MASKS
    )
    assert open_dataset(tmp_path).unread == (tmp_path / "data_C1",)
    assert open_dataset(tmp_path / "data_C1").stills


def test_open_dataset_validates_only_selected_videos(tmp_path):
    (write_layout(tmp_path, "video clinicdb") / "2/2-7_mask.png").unlink()
    assert [sequence.name for sequence in open_dataset(tmp_path, videos=["10", "001"]).sequences] == [
        "1",
        "10",
    ]
    with pytest.raises(UsageError, match="no video 4; choose from: 1, 2, 10"):
        open_dataset(tmp_path, videos=["4"])


def test_open_dataset_rejects_symlink_cycle(tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    with pytest.raises(StreamsegError, match="limit"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("layout", "subdirectory", "expected_stills"),
    [
        ("video clinicdb", "2", False),
        ("polypgen", "sequenceData/positive/seq2", False),
        ("a pair for each video", "a", False),
        ("sun-seg", "TestEasyDataset/Unseen", False),
        ("clinicdb", "", True),
        ("etis", "", True),
        ("isic", "", True),
        ("pranet", "Kvasir", True),
    ],
)
def test_list_frames_excludes_masks(tmp_path, layout, subdirectory, expected_stills):
    files, stills = list_frames(write_layout(tmp_path, layout) / subdirectory)
    assert stills == expected_stills
    for path, expected in zip(files, MASKS, strict=True):
        assert ((np.asarray(Image.open(path))[..., 1] > 135) == expected).all()


@pytest.mark.parametrize("pattern", ["{}.png", "{}_polyp.png", "1-{}.png"])
def test_list_frames_reads_plain_directory_as_video(tmp_path, pattern):
    save_pairs(tmp_path, pattern, None, MASKS)
    assert list_frames(tmp_path) == ([tmp_path / pattern.format(index) for index in range(11)], False)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("video clinicdb", "3 videos; give one of them, such as .*1$"),
        ("video clinicdb, repacked", "images to play"),
    ],
)
def test_list_frames_rejects_multiple_videos(tmp_path, layout, message):
    with pytest.raises(StreamsegError, match=message):
        list_frames(write_layout(tmp_path, layout))


def test_layouts_imports_no_evaluation_or_training():
    code = "import sys, streamseg.datasets.layouts; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "streamseg.datasets.layouts" in modules
    assert not {"torch", "streamseg.evaluation", "streamseg.training"} & set(modules)
