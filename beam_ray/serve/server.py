"""A team served for as long as this process wants it."""

from __future__ import annotations

import errno
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray import serve
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from beam_ray.actors.cluster import connected, is_verbose, muted
from beam_ray.core.errors import BeamRayError, InputError
from beam_ray.serve.access import is_loopback
from beam_ray.serve.deployment import application
from beam_ray.serve.rollout import Rollout
from beam_ray.serve.settings import KEY_VARIABLE, ServeSettings

APPLICATION = "beam-ray"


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
    export = {"_metrics_export_port": _metrics_port(metrics_port, address)} if metrics_port else {}
    verbose = is_verbose()
    logging.getLogger("ray.serve").setLevel(logging.INFO if verbose else logging.ERROR)
    with connected(address, **export), muted():  # or the controller's orderly exit is printed as a failure
        if serve.status().proxies:  # it would keep its own host and port, whatever we asked for
            raise InputError(
                "Ray Serve already runs on this cluster. Add the team with `serve deploy`, or run `serve shutdown`."
            )
        try:
            _start(application(settings, rollout), host, port, verbose)
            yield Server(f"http://{f'[{host}]' if ':' in host else host}:{port}", rollout)
        finally:
            # Shutting down would close the proxy on the requests in flight. Deleting waits for them, up to a minute.
            with suppress(TimeoutError, RayServeException):
                serve.delete(APPLICATION)
            serve.shutdown()


def _start(team: serve.Application, host: str, port: int, verbose: bool) -> None:
    logs = {"enable_access_log": verbose}
    try:
        serve.start("HeadOnly", {"host": host, "port": port}, logging_config=logs)
        serve.run(team, name=APPLICATION, logging_config=logs)
    except (RuntimeError, TimeoutError, RayError) as error:
        # A replica's own failure is the last line of the traceback in its deployment's status.
        statuses = [part for app in serve.status().applications.values() for part in app.deployments.values()]
        why = next((status.message for status in statuses if status.message), str(error)).strip().rpartition("\n")[2]
        raise BeamRayError(
            f"the server did not start: {why} (Replicas have the environment and the packages of their Ray node.)"
        ) from None


def _metrics_port(port: int, address: str | None) -> int:
    if ray.is_initialized() or (address or os.environ.get("RAY_ADDRESS") or "local") != "local":
        raise InputError("--metrics-port: a running cluster exports the metrics at a port of its own. Leave it out.")
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        raise InputError("--metrics-port: Ray shows metrics only to those with its token. Put one in RAY_AUTH_TOKEN.")
    return _free_port("--metrics-port", "127.0.0.1", port)


def _free_port(option: str, host: str, port: int) -> int:
    """Serve's proxy shares a port with another one in silence, so we ask first."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return probe.getsockname()[1]
    except (OSError, OverflowError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InputError(f"{option}: port {port} is in use. Stop what listens there, or choose another.") from None
        raise InputError(f"cannot listen on {host}, port {port}: {error}. Check --host and {option}.") from None
