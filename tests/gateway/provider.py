"""A provider on loopback that speaks the three formats, takes any other route, and keeps the bytes that it was sent."""

import asyncio
import json
from typing import NamedTuple

from aiohttp import web

from beam_ray import Reply
from beam_ray.models.wire import CHAT, FORMATS
from beam_ray.utils.loops import run_sync

KEY = "sk-the-providers-own-key"


class Seen(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes


async def model(request):
    """Calls the first tool once, and then repeats its result."""
    if not (wire := FORMATS.get(request.path)):
        return web.json_response({"object": "list", "data": [], "has_more": False})
    body = await request.json()
    asked, reply = wire.request(body), Reply("42", 10, 2)
    if results := [message["content"] for message in asked.messages if message["role"] == "tool"]:
        reply = Reply(f"It is {results[-1]}", 20, 3)
    elif asked.tools:
        function = {"name": asked.tools[0]["function"]["name"], "arguments": '{"city": "Oslo"}'}
        reply = Reply("", 10, 5, tool_calls=[{"id": "call_1", "type": "function", "function": function}])
    elif asked.schema:
        reply = Reply('{"city": "Oslo"}', 10, 4)
    whole = wire.response(reply, body["model"], "1", 1)
    if not body.get("stream"):
        return web.json_response(whole)
    usage = wire is not CHAT or (body.get("stream_options") or {}).get("include_usage", False)
    return await stream(request, *wire.events(whole, usage))


async def stream(request, *pieces):
    """Writes each piece of bytes, and awaits any other."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for piece in pieces:
        await (response.write(piece) if isinstance(piece, bytes) else piece())
    return response


def chunk(text):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n".encode()


class Provider:
    def __init__(self):
        self.reset()

    def reset(self):
        self.handle, self.seen, self.hung_up, self.is_open = model, [], 0, False

    async def gate(self):
        while not self.is_open:
            await asyncio.sleep(0.02)

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.seen.append(Seen(request.method, request.raw_path, headers, await request.read()))
        try:
            return await self.handle(request)
        except asyncio.CancelledError:
            self.hung_up += 1
            raise

    def __enter__(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_route("*", "/{any:.*}", self._handle)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)

        async def start():
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()

        run_sync(start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        run_sync(self._runner.cleanup())

    def app_file(self, path, **more):
        llm = {"base_url": f"{self.url}/v1", "api_key_env": "PROVIDER_KEY"}
        path.write_text(json.dumps({"app": "external", "llm": llm} | more))
        return path


def recorded(path):
    return [json.loads(line) for line in path.read_text().splitlines()]
