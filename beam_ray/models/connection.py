"""The `openai` SDK's client, set up for one job: many JSON requests to one endpoint. Importing it loads the SDK."""

from __future__ import annotations

import json
import os
import re
from typing import Any

import httpx2
import openai

_MACHINE = ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")


class Connection:
    """Belongs to one event loop. `headers` hold the only secrets that it sends."""

    def __init__(self, base_url: str, headers: dict[str, str], is_openai: bool) -> None:
        defaults: dict[str, Any] = {"Accept-Encoding": "gzip"} | {name.title(): text for name, text in headers.items()}
        if not is_openai:
            # The SDK would fill these from the environment, where they are meant for OpenAI.
            ambient = re.findall(r"^\s*([^:\n]+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.MULTILINE)
            unwanted = ("OpenAI-Organization", "OpenAI-Project", *ambient)
            defaults |= {name: openai.omit for name in unwanted if name.lower() not in headers}
        # The SDK's description of this machine is a tenth of the work of a request.
        defaults |= {f"X-Stainless-{name}": openai.omit for name in _MACHINE}
        self._client = openai.AsyncOpenAI(
            base_url=base_url,
            api_key="unused",  # keeps the SDK from reading OPENAI_API_KEY
            default_headers=defaults,
            # The gate limits concurrency. Idle connections are let go before uvicorn's and llama.cpp's 5 s are up.
            http_client=_Direct(limits=httpx2.Limits(max_connections=0, keepalive_expiry=4)),
        )
        # The SDK accepts the lack of a key only if each request says so.
        omitted = ["x-stainless-retry-count", *([] if "authorization" in headers else ["Authorization"])]
        self._options: Any = {
            "headers": dict.fromkeys(omitted, openai.omit),
            "max_retries": 0,  # the gate retries, where the budget sees it
            "timeout": None,
            "params": {},  # left out, these two are deep-copied for every request
            "security": {"bearer_auth": True},
        }

    async def post(self, url: str, body: dict[str, Any]) -> Any:
        """The response's JSON, or else its text."""
        content = json.dumps(body).encode()
        response = await self._client.post(url, content=content, cast_to=httpx2.Response, options=self._options)
        try:
            return json.loads(response.content)
        except ValueError:
            return response.text

    async def close(self) -> None:
        await self._client.close()


class _Direct(openai.DefaultAioHttpClient):
    """Hands a request straight to the transport, which keeps proxies and TLS.

    What lies between is a fifth of a call's work, and unwanted: cookies, and redirects that would take secret headers
    to another host.
    """

    def build_request(self, method: str, url: Any, *, headers: Any, content: bytes, **_: Any) -> httpx2.Request:  # type: ignore[override]
        request = httpx2.Request(method, url, headers=headers, stream=httpx2.ByteStream(content))
        request.read()
        return request

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        response = await self._transport_for_url(request.url).handle_async_request(request)
        response.request = request
        await response.aread()
        return response
