"""Every patch of Ray's internals. Check each against a new Ray release before allowing it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

_PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name it acts on Linux too: Ray binds to loopback, and does not look for its outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Under `uv run`, Ray would upload the working directory, videos included.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


@contextmanager
def restrict_ray_network() -> Iterator[Any]:
    """Yield the `ray` module. Nodes that are started inside the block use only loopback."""
    with patch.dict(os.environ, _PRIVATE_ENVIRONMENT):
        import ray

        with (
            # These were read on import, which may have been earlier.
            patch.multiple(
                "ray._private.ray_constants", ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False
            ),
            # With the dashboard and usage reporting both off, Ray still starts the dashboard's process,
            # which asks cloud metadata servers where it is. No option stops that.
            patch("ray._private.node.Node.start_api_server"),
        ):
            yield ray


def disable_failure_signal_handler() -> AbstractContextManager[object]:
    """Keep `ray.init` from installing a SIGTERM handler that dumps Ray's stack."""
    return patch("ray._private.ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True)
