"""A team served for as long as this process wants it."""

from __future__ import annotations

import errno
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ray import serve

from beam_ray.actors.cluster import connected
from beam_ray.errors import BeamRayError, InputError
from beam_ray.serve.access import is_loopback
from beam_ray.serve.deployment import application
from beam_ray.serve.rollout import Rollout
from beam_ray.serve.settings import KEY_VARIABLE, ServeSettings


class Server(NamedTuple):
    url: str  # without /v1
    rollout: Rollout


@contextmanager
def serving(
    team: str | Path,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    address: str | None = None,
    metrics_port: int | None = None,
    **options: Any,
) -> Iterator[Server]:
    """Serve a team file inside the block. `options` are those of ServeSettings, and port 0 takes any free one."""
    settings = ServeSettings.of(options | {"team": team})
    if not (settings.api_key() or is_loopback(host)):
        raise InputError(
            f"--host: other machines can reach {host}, and each request spends your money, so it needs an API key. "
            f"Put one in {KEY_VARIABLE}, or name its variable with --api-key-env."
        )
    rollout, port = Rollout(settings), _free_port("--port", host, port)
    export = {"_metrics_export_port": _free_port("--metrics-port", "127.0.0.1", metrics_port)} if metrics_port else {}
    verbose = logging.getLogger("beam_ray").isEnabledFor(logging.DEBUG)
    logging.getLogger("ray.serve").setLevel(logging.INFO if verbose else logging.ERROR)
    with connected(address, **export):
        if serve.status().proxies:  # it would keep its own host and port, whatever we asked for
            raise InputError("Ray Serve already runs on this cluster. Add the team to it with `serve deploy`.")
        logs = {"enable_access_log": verbose}
        try:
            try:
                serve.start("HeadOnly", {"host": host, "port": port}, logging_config=logs)
                serve.run(application(settings, rollout), name="beam-ray", logging_config=logs)
            except RuntimeError as error:
                raise BeamRayError(f"the server did not start: {str(error).strip().splitlines()[-1]}") from None
            yield Server(f"http://{f'[{host}]' if ':' in host else host}:{port}", rollout)
        finally:
            serve.shutdown()


def _free_port(option: str, host: str, port: int) -> int:
    """Serve's proxy shares a port with another one in silence, so we ask first."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"{option}: port {port} is in use. Stop what listens there, or choose another.") from None
        raise InputError(f"cannot listen on {host}, port {port}: {error}. Check --host and {option}.") from None
