"""Records each video's inputs and settings, so that a later batch skips current results."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from streamseg.batch.jobs import STATE_DIRECTORY, Job, JobResult
from streamseg.errors import StreamsegError
from streamseg.options import FrameOptions, OverlayOptions, get_definitions
from streamseg.system.files import check_outputs, write_json

FORMAT_VERSION = 1
# Any other option is recorded only if it differs from its default, so adding one invalidates no record.
_ALWAYS_RECORDED_OPTIONS = ("stills", "fps", "fill", "box", "blank_outside")


def build_cache_key(job: Job) -> dict[str, Any]:
    """Return everything that the outputs depend on, except the engine."""
    file_stat, config = job.source.stat(), job.config
    definitions = get_definitions(FrameOptions, OverlayOptions)
    options = {
        name: value
        for name, value in (config.source_options | config.style_options).items()
        if name in _ALWAYS_RECORDED_OPTIONS or value != definitions[name].default
    }
    cache_key = {
        "input": {"bytes": file_stat.st_size, "modified_ns": file_stat.st_mtime_ns},
        "model_sha256": config.model_sha256,
        "settings": config.settings | options,
    }
    return dict(json.loads(json.dumps(cache_key)))  # a JSON round trip, to compare equal to a stored key


def record_start(job: Job) -> None:
    """Claim the output paths, so that a killed worker's files can be replaced without --force."""
    _write_record(job)


def record_finish(job: Job, cache_key: dict[str, Any], metrics: dict[str, Any]) -> None:
    sizes = {kind: _get_size(path) for kind, path in job.outputs.items()}
    _write_record(job, made_from=cache_key, sizes=sizes, figures=metrics)


def load_previous_result(job: Job) -> JobResult | None:
    """Return the earlier result, or None if it is stale. Raise if the outputs are not this job's."""
    cache_key, record = build_cache_key(job), _read_record(job)
    if record is None:
        files = job.outputs
        masks = files.pop("masks", None)
        check_outputs(files.values(), directories=[masks], force=False)
        return None
    # An archive may move. But while the earlier input is still there, these outputs are that video's.
    recorded_source = Path(record["source"])
    if recorded_source.exists() and not recorded_source.samefile(job.source):
        raise StreamsegError(
            f"its outputs would replace those of {recorded_source}; use another directory, or --force"
        )
    if (
        _matches_cache_key(record.get("made_from"), cache_key)
        and job.config.engine in ("auto", record["figures"]["engine"])
        and all(record["sizes"].get(kind, -1) == _get_size(path) for kind, path in job.outputs.items())
    ):
        return JobResult(job.name, "unchanged", figures=record["figures"])
    return None


def has_own_outputs(job: Job) -> bool:
    """Whether an earlier batch claimed the job's output paths for the same source path."""
    with suppress(StreamsegError):
        return (_read_record(job) or {}).get("source") == str(job.source)
    return False


def read_records(output_directory: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the record of each video. Damaged records, and other versions', are left out."""
    state_directory = output_directory / STATE_DIRECTORY
    for path in state_directory.rglob("*.json"):
        with suppress(OSError, KeyError, TypeError, ValueError):
            record = json.loads(path.read_bytes())
            if record["format_version"] == FORMAT_VERSION and isinstance(record["source"], str):
                yield path.relative_to(state_directory).as_posix().removesuffix(".json"), record


def _matches_cache_key(recorded_key: object, cache_key: dict[str, Any]) -> bool:
    """A record without `body_filter` stays current, unless its blanked overlay could show the room."""
    settings = dict(cache_key["settings"])
    if not (settings["body_filter"] and settings["blank_outside"]):
        del settings["body_filter"]
    return recorded_key in (cache_key, cache_key | {"settings": settings})


def _get_record_path(job: Job) -> Path:
    return job.config.directory / STATE_DIRECTORY / f"{job.name}.json"


def _write_record(job: Job, **fields: object) -> None:
    write_json(_get_record_path(job), {"format_version": FORMAT_VERSION, "source": str(job.source), **fields})


def _read_record(job: Job) -> dict[str, Any] | None:
    path = _get_record_path(job)
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        version = record["format_version"]
    except FileNotFoundError:
        return None
    except (KeyError, TypeError, ValueError):  # a power failure can leave it empty
        return {"source": str(job.source)}
    if version != FORMAT_VERSION:
        raise StreamsegError(
            f"{path} has format version {version}; this streamseg reads {FORMAT_VERSION}. --force redoes it"
        )
    return record


def _get_size(path: Path) -> int | None:
    """Return a file's size in bytes, a directory's entry count, or None if `path` is missing."""
    try:
        return len(os.listdir(path)) if path.is_dir() else path.stat().st_size  # noqa: PTH208
    except FileNotFoundError:
        return None
