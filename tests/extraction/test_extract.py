import json
import re
import shutil

import cv2
import pytest

import streamseg
from streamseg.datasets.layouts import open_dataset
from tests.helpers.clips import write_clip


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory, segmenter):
    directory = tmp_path_factory.mktemp("run")
    outputs = {"report": directory / "report.html", "masks": directory / "predicted"}
    streamseg.run(write_clip(directory / "exam.mp4", 12), fps=5, segmenter=segmenter, **outputs)
    return directory


@pytest.fixture
def write_review(run_directory, tmp_path):
    def write(decision, **fields):
        html = (run_directory / "report.html").read_text(encoding="utf-8")
        review = json.loads(re.search(r'id="data">(.*?)</script>', html)[1])["review"]
        for finding in review["findings"]:
            finding |= {"decision": decision, "note": "=1+1"}
        (tmp_path / "review.json").write_text(json.dumps(review | fields), encoding="utf-8")
        return tmp_path / "review.json"

    return write


def test_extract_writes_sparse_datasets(run_directory, write_review, tmp_path):
    source = shutil.copy(run_directory / "exam.mp4", tmp_path / "Jane Doe.mp4")
    review_path = write_review("accepted", missed=[{"seconds": 2.21, "note": ""}])
    accepted = streamseg.extract(source, review_path, tmp_path / "sets/case1", engine="cpu")
    rejected = streamseg.extract(source, write_review("rejected"), tmp_path / "sets/case2", engine="cpu")

    assert {record["label"] for record in accepted["frames"]} == {"model-labelled"}
    for path in (tmp_path / "sets/case1/masks").iterdir():
        expected = cv2.imread(run_directory / "predicted" / path.name.partition("_frame")[2])
        assert expected.any() and (cv2.imread(path) == expected).all()
    (flagged,) = accepted["to_annotate"]
    assert (
        flagged["image"].endswith("_frame000011.png")
        and (tmp_path / "sets/case1" / flagged["image"]).exists()
    )
    assert "'=1+1" in (tmp_path / "sets/case1/review.csv").read_text(encoding="utf-8")
    assert "Jane" not in json.dumps(accepted)

    dataset = open_dataset(tmp_path / "sets")
    assert dataset.stills
    has_polyp = [[mask.any() for *_, mask in case.iterate_labelled_images()] for case in dataset.sequences]
    assert has_polyp == [[True] * len(accepted["frames"]), [False] * len(rejected["frames"])]


@pytest.mark.parametrize(
    ("decision", "fields", "cause"),
    [
        (None, {}, "no accepted or rejected finding"),
        ("maybe", {}, "damaged: finding 1 has decision 'maybe'"),
        ("rejected", {"format": None}, "not a review"),
        ("rejected", {"format_version": 2}, "format_version 2"),
        ("rejected", {"missed": [{"seconds": "soon"}]}, "damaged: seconds must be of type float"),
        ("rejected", {"findings": [3]}, "damaged: merged_into is missing"),
        ("rejected", {"model": {"name": "polyp-fast", "sha256": "0"}}, "other weights"),
        ("rejected", {"model": {"name": "mine", "sha256": "0"}}, "give its file with --model"),
    ],
)
def test_extract_refuses_invalid_review(cli, run_directory, write_review, tmp_path, decision, fields, cause):
    arguments = ["--review", write_review(decision, **fields), "-o", tmp_path / "set"]
    status, _, message = cli("extract", run_directory / "exam.mp4", *arguments)
    assert status == 1 and cause in message and not (tmp_path / "set").exists()


def test_extract_refuses_other_video_truncated_review_and_used_directory(
    run_directory, write_review, tmp_path
):
    source, review_path = run_directory / "exam.mp4", write_review("rejected")
    with pytest.raises(streamseg.StreamsegError, match="review of another video"):
        streamseg.extract(write_clip(tmp_path / "exam.mp4"), review_path, tmp_path / "set")
    with pytest.raises(streamseg.StreamsegError, match="is not empty"):
        streamseg.extract(source, review_path, tmp_path)
    review_path.write_bytes(review_path.read_bytes()[:-9])
    with pytest.raises(streamseg.StreamsegError, match="not valid JSON"):
        streamseg.extract(source, review_path, tmp_path / "set")
