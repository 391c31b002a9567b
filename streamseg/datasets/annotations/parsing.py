"""Incremental parsing of JSON and XML files."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import ijson
from defusedxml import DefusedXmlException, ElementTree

from streamseg.datasets.annotations.shapes import locate_errors
from streamseg.errors import StreamsegError


def iterate_json_items(path: Path, prefix: str) -> Iterator[Any]:
    """Yield the values at the ijson `prefix`, such as "images.item"."""
    with path.open("rb") as file, locate_errors(path):
        if file.read(3) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            yield from ijson.items(file, prefix, use_float=True)
        except ijson.JSONError as error:
            reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise StreamsegError(f"{path} is not valid UTF-8 JSON: {str(reason).splitlines()[0]}") from error


def iterate_xml_events(path: Path) -> Iterator[tuple[str, Element]]:
    """Yield a "start" and an "end" event for each element."""
    with path.open("rb") as file, _locate_xml_errors(path):
        yield from ElementTree.iterparse(file, ("start", "end"))


def read_xml(path: Path) -> Element:
    with _locate_xml_errors(path):
        return ElementTree.fromstring(path.read_bytes())


def read_lines(path: Path) -> list[tuple[str, list[str]]]:
    """Return the entry name and the whitespace-separated fields of each line that is not blank."""
    with locate_errors(path):
        lines = path.read_text("utf-8-sig").splitlines()
    return [(f"line {number}", line.split()) for number, line in enumerate(lines, 1) if line.strip()]


@contextmanager
def _locate_xml_errors(path: Path) -> Iterator[None]:
    with locate_errors(path):
        try:
            yield
        except DefusedXmlException as error:
            raise StreamsegError(f"{path} declares XML entities, which are never expanded") from error
