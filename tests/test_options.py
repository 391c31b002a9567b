"""Option definitions, as keywords and as flags."""

from dataclasses import dataclass
from typing import Annotated

import pytest
import typer

import streamseg
from streamseg.cli.options import add_options
from streamseg.options import OptionInfo, OverlayOptions, SegmenterOptions, accept_options


@pytest.mark.parametrize(
    ("name", "own_keyword"),
    [
        ("Segmenter", "model"),
        ("run", "blank_outside"),
        ("run_batch", "workers"),
        ("evaluate", "protocol"),
        ("bench", "rounds"),
    ],
)
def test_public_function_rejects_unknown_keyword(name, own_keyword):
    with pytest.raises(streamseg.UsageError, match="unknown keyword 'treshold'") as error:
        getattr(streamseg, name)(treshold=0.4)
    assert {own_keyword, "threshold"} <= set(str(error.value).split(": ")[1].split(", "))


def test_stream_rejects_unknown_keyword_before_iteration(segmenter):
    with pytest.raises(streamseg.UsageError, match=r"'real_time'.*realtime"):
        segmenter.stream("exam.mp4", real_time=True)


def parse_flags(group, *arguments):
    parsed, app = {}, typer.Typer()

    @app.command()
    @add_options(group)
    def command(*, options):
        parsed.update(options)

    app(list(arguments), standalone_mode=False)
    return parsed


def test_one_field_defines_keyword_and_flag():
    @dataclass
    class Group:
        start_seconds: Annotated[float, OptionInfo("Start time.", "SECONDS", flag="--start")] = 0.0

    assert parse_flags(Group, "--start", "2.5") == {"start_seconds": 2.5}
    assert accept_options(Group)(lambda **options: options)(start_seconds=1) == {"start_seconds": 1}


@pytest.mark.parametrize(
    ("group", "flags", "expected"),
    [
        (SegmenterOptions, [], {"tta": None, "crf": False, "track": True, "model": "polyp-fast"}),
        (SegmenterOptions, ["--no-tta", "--crf", "--no-track"], {"tta": False, "crf": True, "track": False}),
        (SegmenterOptions, ["--seven-views", "--crf", "--dense-crf"], {"tta": 7, "crf": "dense"}),
        (OverlayOptions, [], {"fill": 0, "box": False}),
        (OverlayOptions, ["--fill", "--box"], {"fill": 0.25, "box": True}),
    ],
)
def test_add_options_converts_flags_to_keywords(group, flags, expected):
    assert expected.items() <= parse_flags(group, *flags).items()
