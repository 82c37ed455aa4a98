from contextlib import ExitStack

import httpx
import pytest

from beam_ray.serve import serving
from beam_ray.serve.settings import KEY_VARIABLE
from tests.gateway.provider import KEY, Provider


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def start(provider, tmp_path, monkeypatch):
    """Returns an HTTP client of a new gateway in this process."""
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setenv("PROVIDER_KEY", KEY)
    with ExitStack() as stack:

        def start(file=None, port=0, **options):
            path = provider.app_file(tmp_path / "app.yaml", **file or {})
            server = stack.enter_context(serving(path, port=port, runtime="local", **options))
            return stack.enter_context(httpx.Client(base_url=server.url, timeout=60, trust_env=False, verify=False))

        start.stop = stack.close
        yield start
