"""A folder with a small app, its file and its data, as a user has it, and a provider of every format."""

import asyncio
import json
import os
import re
import subprocess
import sys
import textwrap

import yaml
from aiohttp import web

import beam_ray
from beam_ray.core.messages import Reply
from beam_ray.models.wire import FORMATS
from tests.endpoint import Endpoint

KEY = "sk-real-0123456789"
PRICE = {"input": 2.0, "output": 10.0}
# A client with little to import, for the tests that need no SDK.
PLAIN = """
import json, os, time, urllib.request
from urllib.error import HTTPError

URL = os.environ["OPENAI_BASE_URL"]

def post(route, headers={}, **body):
    request = urllib.request.Request(URL + route, json.dumps({"model": "m"} | body).encode(), headers)
    return json.load(urllib.request.urlopen(request))

def ask(text, **options):
    reply = post("/chat/completions", messages=[{"role": "user", "content": text}], **options)
    return reply["choices"][0]["message"]["content"]

def note(text):
    with open("notes.txt", "a") as file:
        print(text, file=file)
"""


def add(body):
    sums = re.findall(r"(\d+) \+ (\d+)", json.dumps(body))
    return f"The answer is {sum(map(int, sums[0])) if sums else 0}"


class Provider(Endpoint):
    """It streams when asked, and obeys caps and `n`. `respond(body)` gives a text, a Reply or an aiohttp response."""

    def __init__(self):
        super().__init__(add)
        self.usd = 0.0

    def bill(self, read, written):
        self.calls, self.tokens = self.calls + 1, self.tokens + read + written
        self.usd += (read * PRICE["input"] + written * PRICE["output"]) / 1e6

    async def _serve(self, request):
        self.headers.append(request.headers)
        if request.method == "GET":
            return web.json_response({"object": "list", "data": [{"id": "m"}]})
        self.requests.append(body := await request.json())
        read = len(json.dumps(body.get("messages") or body.get("input"))) // 4
        if not (wire := FORMATS.get(request.path)):
            self.bill(read, 0)
            return web.json_response({"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": read}})
        if isinstance(said := self.respond(body), web.Response):
            return said
        reply, copies = Reply(said) if isinstance(said, str) else said, body.get("n", 1)
        text = reply.text[: 4 * (wire.request(body).max_tokens or len(reply.text))]
        self.bill(read, written := copies * max(1, len(text) // 4))
        reply = reply._replace(text=text, prompt_tokens=read, completion_tokens=written, cut=text != reply.text)
        whole = wire.response(reply, body["model"], str(self.calls))
        await asyncio.sleep(self.latency)
        if not body.get("stream"):
            return web.json_response(whole)
        events = wire.events(whole, body.get("stream_options", {}).get("include_usage", False))
        return web.Response(body=b"".join(events), content_type="text/event-stream")

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._serve, request_factory=_large, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"


def _large(*parts):
    return web.BaseRequest(*parts, asyncio.get_running_loop(), client_max_size=64 << 20)


class Folder:
    def __init__(self, path, provider):
        self.path, self.provider, self.out = path, provider, path / "answers.jsonl"

    def write(self, code, name="shop", plain=True, **settings):
        (self.path / f"{name}.py").write_text(PLAIN * plain + textwrap.dedent(code))
        llm, models = {"base_url": self.provider.url, "api_key_env": "SHOP_KEY"}, [{"model_name": "m", "price": PRICE}]
        config = {"app": f"{name}:answer", "llm": llm, "models": models, "scorer": "number"} | settings
        self.file = self.path / f"{name}.yaml"
        self.file.write_text(yaml.safe_dump(config))
        return self.file

    def run(self, rows=3, runtime="local", **options):
        rows = cases(rows) if isinstance(rows, int) else rows
        self.summary = beam_ray.run(self.file, rows, self.out, runtime=runtime, **options)
        return [json.loads(line) for line in self.out.read_text().splitlines()]

    def data(self, count):
        (path := self.path / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in cases(count)))
        return path

    @property
    def notes(self):
        return path.read_text().splitlines() if (path := self.path / "notes.txt").exists() else []

    def start(self, *arguments):
        command = [sys.executable, "-m", "beam_ray.cli", *map(str, arguments)]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def cases(count):
    return [{"task": f"What is {n} + 10?", "answer": n + 10} for n in range(count)]
