"""The optional file beside a sequence's frames and masks that declares how it is labelled."""

import json
from pathlib import Path

MANIFEST_NAME = "dataset.json"


def is_declared_sparse(directory: Path) -> bool:
    """Return whether `directory` holds only some frames of a video, which are then read as stills."""
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
    except (OSError, ValueError):  # other tools use this file name too
        return False
    return isinstance(manifest, dict) and manifest.get("sparse") is True
