"""The on-disk engine cache. Entries are written atomically and checksummed, so processes may share it."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from platformdirs import user_cache_path

from streamseg.inference.engine import EngineRequest
from streamseg.system.files import write_atomically
from streamseg.system.logging import logger

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def get_cache_directory() -> Path:
    return Path(os.environ.get("STREAMSEG_CACHE") or user_cache_path("streamseg"))


def load_or_build_engine(
    engine: str,
    request: EngineRequest,
    platform: str,
    build: Callable[[], bytes],
    *,
    force_rebuild: bool = False,
) -> bytes:
    """Return `build()`, cached by weights, options and `platform` (the runtime version and the device)."""
    model = request.model
    if model.digest is None:
        return build()
    key = hashlib.sha256(
        f"{model.digest} {request.tta} {platform}".encode() + _read_model_sources()
    ).hexdigest()
    path = get_cache_directory() / f"{engine}-{key[:32]}"
    if not force_rebuild and (content := _read_entry(path)):
        return content
    from filelock import FileLock

    with ExitStack() as stack:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Workers that start together wait for one build, rather than each running it.
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock")))
        except OSError as error:
            logger.warning(
                f"Cannot cache in {path.parent} ({error.strerror}); set STREAMSEG_CACHE to a directory"
            )
            return build()
        if force_rebuild or not (content := _read_entry(path)):
            logger.info(f"Compiling {model.spec.name} for the {engine} engine; this happens once")
            content = build()
            with suppress(OSError), write_atomically(path) as temporary_path:  # a full disk is not fatal
                temporary_path.write_bytes(hashlib.sha256(content).digest() + content)
        return content


def _read_entry(path: Path) -> bytes | None:
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return content
    return None


def _read_model_sources() -> bytes:
    """Return the code that defines and compiles the networks, so that an upgrade invalidates the cache."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("models/*.py"), *package.glob("inference/*.py")])
    return b"".join(path.read_bytes() for path in sources)
