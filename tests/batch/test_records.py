import pytest

from streamseg.batch.archive import _create_config
from streamseg.batch.jobs import STATE_DIRECTORY, Job
from streamseg.batch.records import build_cache_key, load_previous_result, record_finish


@pytest.mark.parametrize(
    ("recorded_filter", "options", "is_current"),
    [
        (None, {}, True),
        (None, {"blank_outside": True}, False),
        (None, {"blank_outside": True, "body_filter": False}, True),
        (True, {}, True),
        (True, {"body_filter": False}, False),
        (False, {}, False),
    ],
)
def test_load_previous_result_compares_body_filter(tmp_path, recorded_filter, options, is_current):
    (source := tmp_path / "exam.mp4").touch()
    (tmp_path / STATE_DIRECTORY).mkdir()
    job = Job(source.name, source, _create_config(tmp_path, False, False, options))
    cache_key = build_cache_key(job)
    cache_key["settings"]["body_filter"] = recorded_filter
    if recorded_filter is None:
        del cache_key["settings"]["body_filter"]
    record_finish(job, cache_key, {"engine": "cpu"})
    assert (load_previous_result(job) is not None) == is_current
