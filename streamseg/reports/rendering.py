"""Rendering of self-contained HTML reports, which embed their images and cannot access the network."""

import base64
import io
import secrets
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from streamseg.system.files import write_atomically
from streamseg.types import Pixels

MISSING = "–"


def format_number(value: float | None, decimals: int = 3) -> str:
    return MISSING if value is None else f"{value:,.{decimals}f}"


def format_percent(fraction: float | None, decimals: int = 1) -> str:
    return MISSING if fraction is None else f"{fraction:.{decimals}%}"


_TEMPLATES = Environment(
    loader=PackageLoader("streamseg.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"number": format_number, "percent": format_percent}


def render_template(template: str, **context: Any) -> str:
    """Render a file of templates/. A script runs only if it has `nonce="{{ nonce }}"`."""
    return _TEMPLATES.get_template(template).render(context, nonce=secrets.token_urlsafe(12))


def write_html(path: Path, template: str, **context: Any) -> None:
    html = render_template(template, **context)
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        # A file's name need not be valid Unicode.
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def encode_jpeg_uri(rgb: Pixels, longest_side: int = 480) -> str:
    """Encode `rgb` as a JPEG data URI, downscaled to at most `longest_side` pixels."""
    image, encoded = Image.fromarray(rgb), io.BytesIO()
    image.thumbnail((longest_side, longest_side))
    image.save(encoded, "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"
