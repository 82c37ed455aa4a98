"""`beam-ray serve app.yaml` on each runtime. One server for all of these, in order: the last stops it."""

import asyncio
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import aiohttp
import httpx
import psutil
import pytest
from aiohttp import web

from tests.gateway.provider import KEY, Provider, chunk, recorded, stream
from tests.waiting import until

CHAT, STREAMS, CLIENT = "/v1/chat/completions", 200, {"x-api-key": "sk-for-the-clients"}
ASK = {"model": "m", "messages": [{"role": "user", "content": "What is 6 x 7? " * 2000}], "stream": True}


@pytest.fixture(scope="module", params=["--runtime=local", "--replicas=2"], ids=["local", "ray"])
def started(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    command = [sys.executable, "-m", "beam_ray.cli", "serve", "app.yaml", "--port=0", "--record=calls", request.param]
    env = os.environ | {"PROVIDER_KEY": KEY, "BEAM_RAY_API_KEY": CLIENT["x-api-key"]}
    with Provider() as provider, (folder / "output").open("w") as output:
        provider.app_file(folder / "app.yaml")
        process = psutil.Popen(command, cwd=folder, env=env, stdout=output, stderr=subprocess.STDOUT)
        try:
            printed = (folder / "output").read_text
            until(lambda: "Serving" in printed() or process.poll() is not None, 150)
            url = re.search(r"http://127.0.0.1:\d+", printed())
            assert url, printed()
            with httpx.Client(base_url=url[0], headers=CLIENT, timeout=60, trust_env=False, verify=False) as http:
                yield SimpleNamespace(
                    http=http, provider=provider, process=process, printed=printed, folder=folder,
                    is_local="local" in request.param,
                )  # fmt: skip
        finally:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
            process.wait(60)


@pytest.fixture
def server(started):
    started.provider.reset()
    return started


def test_a_call_and_its_error_pass_through(server):
    async def refuse(_):
        return web.Response(status=429, body=b"slow down", headers={"Retry-After": "7"})

    assert "42" in server.http.post(CHAT, json=ASK).text
    server.provider.handle = refuse
    response = server.http.put("/v1/files/a%2Fb?c=%20", content=b"\xff" * (5 << 20))
    assert (response.status_code, response.headers["retry-after"], response.content) == (429, "7", b"slow down")
    seen = server.provider.seen[-1]
    assert (seen.method, seen.target, len(seen.body)) == ("PUT", "/v1/files/a%2Fb?c=%20", 5 << 20)
    loaded = " ".join(area.path for area in server.process.memory_maps())
    assert "libtorch" not in loaded and ("_raylet" not in loaded) == server.is_local


def test_a_stream_flows_as_it_arrives_and_ends_when_the_client_hangs_up(server):
    provider = server.provider
    provider.handle = lambda request: stream(request, chunk("first"), provider.gate)
    with server.http.stream("POST", CHAT, json=ASK) as response:
        assert "first" in next(response.iter_lines())
    until(lambda: provider.hung_up == 1)


def test_a_client_that_leaves_before_the_reply_ends_the_call(server):
    provider = server.provider
    provider.handle = lambda _: provider.gate()

    async def leave():
        async with aiohttp.ClientSession(str(server.http.base_url), headers=CLIENT) as session:
            call = asyncio.ensure_future(session.post(CHAT, json=ASK))
            await asyncio.to_thread(until, lambda: provider.seen)
            call.cancel()

    asyncio.run(leave())
    until(lambda: provider.hung_up == 1)


def test_a_download_that_breaks_is_not_passed_off_as_whole(server):
    async def handle(request):
        response = web.StreamResponse(headers={"Content-Type": "audio/mpeg"})
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    server.provider.handle = handle
    with pytest.raises(httpx.TransportError):
        server.http.post("/v1/audio/speech", json={})


def test_200_streams_through_a_rollout_lose_none(server):
    provider, url = server.provider, str(server.http.base_url)

    async def handle(request):
        return await stream(
            request, chunk((await request.json())["user"]), provider.gate, chunk("end"), b"data: [DONE]\n\n"
        )

    async def call(session, user):
        async with session.post(CHAT, json=ASK | {"user": user}, headers={"x-beam-ray-run": user}) as response:
            return await response.read() == chunk(user) + chunk("end") + b"data: [DONE]\n\n"

    async def crowd():
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0), headers=CLIENT) as session:
            return await asyncio.gather(*(call(session, str(number)) for number in range(STREAMS)))

    provider.handle = handle
    with ThreadPoolExecutor() as pool:
        whole = pool.submit(asyncio.run, crowd())
        try:
            until(lambda: len(provider.seen) == STREAMS)
            (server.folder / "app.yaml").write_text("app: [")
            until(lambda: "app.yaml, line" in server.printed())
            provider.app_file(server.folder / "app.yaml", llm={"base_url": f"{provider.url}/new"})
            provider.handle = stream
            until(lambda: server.http.get("/v1/models").is_success and provider.seen[-1].target == "/new/models")
        finally:
            provider.is_open = True
        assert whole.result() == [True] * STREAMS


def test_sigterm_ends_the_streams_in_flight_and_the_recording(server):
    provider = server.provider
    provider.handle = lambda request: stream(request, chunk("first"), provider.gate, chunk("last"))
    with server.http.stream("POST", CHAT, json=ASK) as response:
        server.process.terminate()
        until(lambda: "Stopping" in server.printed())
        provider.is_open = True
        assert response.read() == chunk("first") + chunk("last")
    assert server.process.wait(60) == 0
    assert not re.search(f"{KEY}|Traceback|Exception", server.printed())
    calls = recorded(server.folder / "calls")
    texts = {call["run"]: call["response"]["choices"][0]["message"]["content"] for call in calls if call["run"]}
    assert texts == {str(number): f"{number}end" for number in range(STREAMS)}
    assert sorted(call["status"] for call in calls if not call["run"]) == [200, 200, 499, 499]
