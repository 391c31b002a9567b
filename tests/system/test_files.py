"""Output validation and atomic writes."""

import pytest

from streamseg import StreamsegError
from streamseg.system.files import check_outputs, write_json


@pytest.mark.parametrize("names", [["x" * 300], ["new/" + "x" * 300], ["dangling/a.json"], ["a", "a/b.json"]])
def test_check_outputs_rejects_unwritable_paths(tmp_path, names):
    (tmp_path / "dangling").symlink_to("nowhere")
    with pytest.raises(StreamsegError, match=r"cannot write|is given both"):
        check_outputs([tmp_path / name for name in names], force=False)
    assert [path.name for path in tmp_path.iterdir()] == ["dangling"]


def test_write_json_accepts_longest_file_name(tmp_path):
    write_json(path := tmp_path / ("x" * 250 + ".json"), 1)
    assert path.read_text() == "1\n"
