"""One request to its provider, and the response back as it arrives. Bytes change only where they must."""

from __future__ import annotations

import asyncio
import json
import re
import time
import zlib
from collections.abc import Mapping

from aiohttp import ClientResponse
from starlette.types import Send

from beam_ray.core.errors import InputError, TryAgain
from beam_ray.gateway.recording import HUNG_UP, Exchange, Recorder
from beam_ray.gateway.streams import whole_lines, without_usage
from beam_ray.models.wire import CHAT, FORMATS, MESSAGES, Body, Format
from beam_ray.programs.app.config import AppConfig
from beam_ray.programs.app.front import MAX_BODY, HttpRequest
from beam_ray.programs.app.roles import RoleFinder
from beam_ray.programs.app.upstream import Upstream, Upstreams, is_anthropic

ROLE_HEADER, RUN_HEADER = "x-beam-ray-role", "x-beam-ray-run"
# These describe the provider's connection or site, and not the response.
_NOT_RELAYED = re.compile(
    rb"connection|keep-alive|transfer-encoding|trailer|upgrade|proxy-.*|content-length|content-encoding|date|server"
    rb"|set-cookie|alt-svc|strict-transport-security|access-control-.*"
)
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_MODEL_IN_FORM = re.compile(rb'; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([ -~]{1,256})\r\n--')
_ERROR = re.compile(rb'"error"\s*:\s*[{"]')


def format_for(route: str, headers: Mapping[str, str]) -> Format:
    """The one in which this client reads errors."""
    return FORMATS.get(route) or (MESSAGES if is_anthropic(route, headers) else CHAT)


class Relay:
    """One version of an app's file. It never retries a call that may be billed: the app's own client does that."""

    def __init__(self, config: AppConfig, version: str, timeout: float, recorder: Recorder | None = None) -> None:
        self.version, self._timeout, self._recorder = version, timeout, recorder
        self._upstreams = Upstreams(config)
        self._upstreams.prepare()
        self._roles = RoleFinder({name: role.match for name, role in config.roles.items() if role.match})
        self._refusing_usage: set[Upstream] = set()

    async def answer(self, call: HttpRequest, send: Send) -> None:
        """Cancelling it hangs up on the provider."""
        request = _json_object(call)
        model = request.get("model") if request else _model_in_form(call.body)
        upstream = self._upstreams.find(call.route, model if isinstance(model, str) else None, call.headers)
        recorder = self._recorder if request and call.method == "POST" and call.route in FORMATS else None
        began, response = time.time(), _Response(send, format_for(call.route, call.headers), keeps=bool(recorder))
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                await self._forward(call, request if recorder else None, upstream, response, deadline)
        except TimeoutError:
            await response.fail(504, "upstream_timeout", f"The provider sent nothing for {self._timeout:g} s.")
        except TryAgain as error:
            await response.fail(502, "upstream_unreachable", f"The gateway got no whole reply: {error}.")
        except InputError as error:
            await response.fail(502, "upstream_key", f"The gateway has no key for {upstream.endpoint}: {error}")
        finally:
            if recorder and request:
                role, run = call.headers.get(ROLE_HEADER), call.headers.get(RUN_HEADER)
                where = began, time.time() - began, call.route, upstream.endpoint, response.status
                recorder.add(Exchange(*where, role, run, request, response.kept), self._roles, upstream.keys)

    async def _forward(
        self,
        call: HttpRequest,
        recorded: Body | None,
        upstream: Upstream,
        response: _Response,
        deadline: asyncio.Timeout,
    ) -> None:
        metered = recorded and call.route == CHAT.path and upstream not in self._refusing_usage and _metered(recorded)
        if metered:
            headers = {name: value for name, value in call.headers.items() if name != "content-encoding"}
            async with upstream.send(call.route, metered, headers, call.method, call.query) as reply:
                if reply.status not in (400, 422):  # a refusal is not billed, and may be of our own option
                    return await self._relay(reply, upstream, response, deadline, hides_usage=True)
        async with upstream.send(call.route, call.body, call.headers, call.method, call.query) as reply:
            if metered and reply.ok:
                self._refusing_usage.add(upstream)
            await self._relay(reply, upstream, response, deadline)

    async def _relay(
        self,
        reply: ClientResponse,
        upstream: Upstream,
        response: _Response,
        deadline: asyncio.Timeout,
        hides_usage: bool = False,
    ) -> None:
        if 300 <= reply.status < 400 and "Location" in reply.headers:  # the client would follow it, with its own key
            why = f"{upstream.endpoint} answered with a redirect, which is never followed. Correct base_url."
            return await response.fail(502, "upstream_redirect", why)
        named = ((name.lower(), value) for name, value in reply.raw_headers)
        headers = [(name, value) for name, value in named if not _NOT_RELAYED.fullmatch(name)]
        if not reply.ok:
            headers = [(name, upstream.hide(value)) for name, value in headers]
            return await response.whole(reply.status, headers, upstream.hide(await reply.read()))
        is_events, is_json = reply.content_type == "text/event-stream", reply.content_type == "application/json"
        # OpenRouter and DeepSeek send blanks before a slow reply's JSON, so that the client does not time out.
        first = await reply.content.readany() if is_json else b""
        if reply.status in (204, 304) or (is_json and not first.isspace()):
            return await response.whole(
                reply.status, headers, _without_keys(first + await reply.content.read(), upstream)
            )
        is_text = is_events or is_json
        if not (is_text or reply.content_length is None or "Content-Encoding" in reply.headers):
            headers.append((b"content-length", b"%d" % reply.content_length))
        await response.start(reply.status, headers, is_events)
        await response.write(first, first)
        shown = without_usage() if hides_usage and is_events else bytes
        async for piece in whole_lines(reply.content.iter_any()) if is_text else reply.content.iter_any():
            deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
            piece = _without_keys(piece, upstream) if is_text else piece
            await response.write(piece, shown(piece))
        await response.end()


class _Response:
    """What the client is sent. For a recording it keeps the provider's bytes, and the status that the call ended on."""

    def __init__(self, send: Send, wire: Format, keeps: bool) -> None:
        self._send, self._wire, self._keeps = send, wire, keeps
        self._started: int | None = None
        self._is_events, self._last = False, b"\n"
        self.status = HUNG_UP
        self.kept: list[bytes] = []

    async def whole(self, status: int, headers: list[tuple[bytes, bytes]], body: bytes) -> None:
        self.status, self.kept = status, [body]
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))], False)
        await self._send({"type": "http.response.body", "body": body})

    async def start(self, status: int, headers: list[tuple[bytes, bytes]], is_events: bool) -> None:
        self._started, self._is_events = status, is_events
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, piece: bytes, shown: bytes) -> None:
        if self._keeps:
            self.kept.append(piece)
        if shown:
            self._last = shown
            await self._send({"type": "http.response.body", "body": shown, "more_body": True})

    async def end(self) -> None:
        self.status = self._started or self.status
        await self._send({"type": "http.response.body", "body": b""})

    async def fail(self, status: int, code: str, message: str) -> None:
        error = self._wire.error(status, message, code)
        if not self._started:
            return await self.whole(status, [(b"content-type", b"application/json")], json.dumps(error).encode())
        self._started = self.status = status
        if self._is_events:  # any other body is left unfinished, so the server breaks the connection
            # Data that was sent needs its blank line. After an event's name alone, that would make an empty event.
            has_data = self._last.splitlines()[-1].startswith(b"data:")
            event = (b"\r\n" if has_data else b"") + self._wire.error_event(error)
            await self.write(event, event)
            await self.end()


def _json_object(call: HttpRequest) -> Body | None:
    try:
        is_packed = call.headers.get("content-encoding") in ("gzip", "deflate")
        document = json.loads(
            zlib.decompressobj(_GZIP_OR_ZLIB).decompress(call.body, MAX_BODY) if is_packed else call.body
        )
    except (ValueError, RecursionError, zlib.error):
        return None  # a form, or something for the provider to refuse
    return document if isinstance(document, dict) else None


def _model_in_form(body: bytes) -> str | None:
    """Audio and images are uploaded as multipart/form-data."""
    return found[1].decode() if (found := _MODEL_IN_FORM.search(body)) else None


def _metered(request: Body) -> bytes | None:
    """A chat's stream reports its usage only if asked. This is the request that asks, if the client's does not."""
    options = request.get("stream_options") or {}
    if request.get("stream") is not True or not isinstance(options, dict) or options.get("include_usage"):
        return None
    try:
        return json.dumps(request | {"stream_options": options | {"include_usage": True}}, allow_nan=False).encode()
    except (ValueError, RecursionError):
        return None  # a number such as 1e999 would not be written as it came


def _without_keys(piece: bytes, upstream: Upstream) -> bytes:
    """Some providers put their errors inside a 200. A model's own words stay as they are."""
    return upstream.hide(piece) if _ERROR.search(piece) else piece
