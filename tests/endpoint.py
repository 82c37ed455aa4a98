"""A real OpenAI-compatible server on loopback, with a bill of its own."""

import asyncio
import inspect
import threading

from aiohttp import web


def prompt_of(body):
    return "\n".join(str(message["content"]) for message in body["messages"])


def error(status, message, code=None, **headers):
    return web.json_response(
        {"error": {"message": message, "type": code, "code": code}}, status=status, headers=headers
    )


class Endpoint:
    """Set `respond(body)`, sync or async. It returns a reply's text, a whole JSON body or an aiohttp response."""

    DROP = object()  # return this to break the connection

    def __init__(self, respond=lambda body: "The answer is 42", latency=0.0):
        self.respond, self.latency = respond, latency
        self.requests, self.headers = [], []
        self.calls = self.tokens = self.in_flight = self.peak = self.hung_up = 0

    def completion(self, body, text, finish="stop", **message):
        """A billed response. Four characters are a token."""
        read, written = len(prompt_of(body)) // 4 + 1, len(text or "") // 4 + 1
        self.calls += 1
        self.tokens += read + written
        choice = {"index": 0, "message": {"role": "assistant", "content": text, **message}, "finish_reason": finish}
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return {
            "id": "1",
            "object": "chat.completion",
            "created": 0,
            "model": body["model"],
            "choices": [choice],
            "usage": usage,
        }

    def llm(self, model="m", **settings):
        return {"model_name": model, "base_url": self.url, **settings}

    async def _chat(self, request):
        self.requests.append(body := await request.json())
        self.headers.append(request.headers)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            result = self.respond(body)
            result = await result if inspect.isawaitable(result) else result
            result = self.completion(body, result) if isinstance(result, str) else result
            await asyncio.sleep(self.latency)
        except asyncio.CancelledError:
            self.hung_up += 1
            raise
        finally:
            self.in_flight -= 1
        if result is self.DROP:
            request.transport.abort()
            return web.Response()
        return web.json_response(result) if isinstance(result, dict) else result

    async def _start(self):
        app = web.Application(client_max_size=64 << 20)
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/responses", self._chat)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
