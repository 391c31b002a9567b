import pytest

from streamseg import StreamsegError
from streamseg.batch.inputs import find_videos


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_find_videos_mirrors_tree_and_skips_outputs(tmp_path):
    videos = ["a/exam.AVI", "a/exam.mp4", "b/deep/exam.mp4"]
    touch(tmp_path, *videos, "a/notes.txt", "a/._exam.mp4", ".trash/old.mp4")
    touch(tmp_path, "a/exam.mp4.overlay.mp4", "out/x.mp4.overlay.partial.mp4")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert list(find_videos([tmp_path])) == videos
    assert list(find_videos([tmp_path / "a", tmp_path / "b/deep/exam.mp4", tmp_path / "b/../a"])) == videos
    assert list(find_videos(list((tmp_path / "a").glob("exam*")))) == ["exam.AVI", "exam.mp4"]


def test_find_videos_rejects_missing_input_and_empty_directory(tmp_path):
    with pytest.raises(StreamsegError, match="does not exist"):
        find_videos([tmp_path / "typo"])
    with pytest.raises(StreamsegError, match="found no videos"):
        find_videos([tmp_path])
