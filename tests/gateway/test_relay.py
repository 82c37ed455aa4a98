"""What passes through the gateway, what does not, and what is recorded. test_command.py has what differs on Ray."""

import asyncio
import gzip
import json
import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from beam_ray import InputError
from beam_ray.gateway.streams import whole_lines, without_usage
from beam_ray.serve.settings import KEY_VARIABLE
from tests.gateway.provider import KEY, Provider, chunk, model, recorded, stream
from tests.waiting import until

CHAT, MESSAGES = "/v1/chat/completions", "/v1/messages"
ASK = {"model": "m", "messages": [{"role": "user", "content": "What is 6 x 7?"}]}


def answering(**response):
    async def handle(_):
        return web.Response(**response)

    return handle


def raw(http, head):
    """Bytes that httpx would tidy. Returns the connection."""
    connection = socket.create_connection(("127.0.0.1", http.base_url.port), timeout=60)
    connection.sendall(head.encode())
    return connection


def status_on(connection):
    with connection:
        return int(connection.recv(4096).split()[1])


@pytest.mark.parametrize(
    ("method", "target", "kind", "body"),
    [
        ("POST", CHAT, "application/json", b'{ "model":"m",  "x": 1.10, "x": "\\u00e9\xc3\xa9" }'),
        ("POST", CHAT, "application/json", b'{"model": ["not", "a name"], "stream": true, "stream_options": 3}'),
        ("POST", CHAT, "application/json", b'{"model": "m", "stream": true, "x": 1e999}'),
        ("POST", MESSAGES + "/count_tokens?beta=true", "application/json", b"{ not JSON"),
        ("POST", "/v1/audio/transcriptions", "multipart/form-data; boundary=b", b"--b\r\n\xff\x00" * 1_000_000),
        ("DELETE", "/v1/models/org%2Fname:tag?a=%20&a=2", None, b""),
    ],
    ids=range(6),
)
def test_bytes_pass_untouched_both_ways(start, provider, tmp_path, method, target, kind, body):
    reply = b'{"b":1.0,   "a": null}\xff'
    sent = {"Content-Type": "application/json", "Content-Encoding": "gzip", "X-Request-Id": "r", "Set-Cookie": "a=b"}
    provider.handle = answering(body=gzip.compress(reply), status=201, headers=sent)
    http = start(record=tmp_path / "calls.jsonl")
    response = http.request(method, target, content=body, headers={"Content-Type": kind} if kind else {})
    (seen,) = provider.seen
    assert (seen.method, seen.target, seen.headers.get("content-type"), seen.body) == (method, target, kind, body)
    assert (response.status_code, response.content, response.headers["x-request-id"]) == (201, reply, "r")
    assert "set-cookie" not in response.headers


@pytest.mark.parametrize("status", [200, 401, 429, 529])
def test_an_error_keeps_its_status_and_loses_the_key(start, provider, status):
    headers = {"Retry-After": "7", "Content-Type": "application/json"}
    provider.handle = answering(status=status, text=json.dumps({"error": {"message": f"No {KEY}"}}), headers=headers)
    response = start().post(CHAT, json=ASK)
    assert (response.status_code, response.headers["retry-after"], len(provider.seen)) == (status, "7", 1)
    assert response.json() == {"error": {"message": "No ***"}}


def test_a_redirect_is_neither_followed_nor_passed_on(start, provider):
    provider.handle = answering(status=307, headers={"Location": f"{provider.url}/v1/other"})
    response = start().post(CHAT, json=ASK)
    assert (response.status_code, len(provider.seen)) == (502, 1) and "location" not in response.headers


def test_no_path_or_header_leads_elsewhere(start, provider):
    http = start()
    with Provider() as other:
        host = other.url.removeprefix("http://")
        for path in "/admin", "/v1/../admin", "/v1/%2e%2E/admin", "/v1/..%2fadmin", "/v1/a\\..\\..", f"//{host}/v1/a":
            assert status_on(raw(http, f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n")) == 404
        assert http.request("TRACE", "/v1/models").status_code == 405 and not provider.seen
        for target in f"{other.url}/v1/models", f"/v1//{host}/", f"/v1/@{host}":
            assert status_on(raw(http, f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")) == 200
        steering = dict.fromkeys(["X-Forwarded-Host", "X-Portkey-Custom-Host", "Cookie", "X-Beam-Ray-Role"], host)
        http.get("/v1/models", headers=steering | {"X-Beam-Ray-Run": host, "Anthropic-Beta": "b"})
        assert not other.seen and len(provider.seen) == 4
    assert provider.seen[-1].headers["anthropic-beta"] == "b"
    assert all(host not in str(seen.headers) for seen in provider.seen)


def test_the_headers_that_keep_a_cache_warm_or_a_retry_safe_pass(start, provider):
    names = (
        "idempotency-key x-session-id session_id x-session-affinity x-grok-conv-id x-openrouter-title x-anthropic-beta"
    )
    sent = dict.fromkeys(names.split(), "a")
    start().post(CHAT, json=ASK, headers=sent)
    assert sent.items() <= provider.seen[0].headers.items()


def test_a_compressed_call_or_a_form_goes_to_its_models_own_endpoint(start, provider, tmp_path):
    with Provider() as own:
        http = start({"models": [{"model_name": "m", "base_url": f"{own.url}/v1"}]}, record=tmp_path / "calls.jsonl")
        for stream_it in False, True:
            body = gzip.compress(json.dumps(ASK | {"stream": stream_it}).encode())
            assert "42" in http.post(CHAT, content=body, headers={"Content-Encoding": "gzip"}).text
        client = openai.OpenAI(base_url=f"{http.base_url}/v1", api_key="unused")
        client.audio.transcriptions.create(model="m", file=("a.wav", b"\xff\r\n" * 1000))
        assert (len(own.seen), provider.seen) == (3, [])
    start.stop()
    calls = recorded(tmp_path / "calls.jsonl")
    assert [(call["request"]["model"], call["response"]["usage"]["total_tokens"]) for call in calls] == [("m", 12)] * 2


def test_the_blanks_that_keep_a_slow_call_alive_reach_the_client(start, provider):
    async def handle(request):
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        await response.prepare(request)
        await response.write(b"\n   \n")
        await provider.gate()
        await response.write(json.dumps({"error": {"message": KEY}}).encode())
        return response

    provider.handle = handle
    with start().stream("POST", CHAT, json=ASK, timeout=20) as response:
        assert next(pieces := response.iter_bytes()).isspace()
        provider.is_open = True
        assert json.loads(b"".join(pieces)) == {"error": {"message": "***"}}


def test_a_password_in_the_address_from_the_environment_is_refused(start, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url.replace("//", "//ann:PRIVATE@"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(InputError, match="secret in the address") as refused:
        start({"llm": {}})
    assert "PRIVATE" not in str(refused.value)


def test_each_format_goes_to_its_own_provider(start, provider, monkeypatch):
    monkeypatch.setenv("SECOND_KEY", "sk-second")
    with Provider() as second:
        http = start({"anthropic": {"base_url": second.url, "api_key_env": "SECOND_KEY"}})
        for base_url in str(http.base_url), f"{http.base_url}/v1":
            client = anthropic.Anthropic(base_url=base_url, api_key="unused")
            assert client.messages.create(**ASK, max_tokens=9).content[0].text == "42"
        assert list(client.models.list()) == [] and http.post(CHAT, json=ASK).is_success
        assert [(seen.target, seen.headers["x-api-key"]) for seen in second.seen] == [
            (target, "sk-second") for target in (MESSAGES, MESSAGES, "/v1/models")
        ]
    assert [seen.target for seen in provider.seen] == [CHAT] and KEY not in str(second.seen)


def test_a_gateway_that_is_its_own_endpoint_says_so(start, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    response = start({"llm": {}}, port=port).post(CHAT, json=ASK)
    assert response.status_code == 508 and "OPENAI_BASE_URL" in response.text


def test_a_missing_key_is_told_at_the_start(start, monkeypatch):
    monkeypatch.delenv("PROVIDER_KEY")
    with pytest.raises(InputError, match="PROVIDER_KEY is not set"):
        start()


def test_a_provider_that_is_down_or_silent(start, provider):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        response = start(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}/v1").post(MESSAGES, json=ASK)
    assert (response.status_code, response.json()["type"]) == (502, "error") and "cannot connect" in response.text
    assert "x-should-retry" not in response.headers, "nobody has retried yet"
    provider.handle = lambda _: provider.gate()
    assert start(timeout=0.05).post(CHAT, json=ASK).status_code == 504


@pytest.mark.parametrize("route", ["chat", "responses", "messages"])
@pytest.mark.parametrize("last", [b"", b'event: content_block_delta\ndata: {"ty', b"event: ping\ndata: {}\n"])
def test_a_stream_that_breaks_raises_in_the_sdk(start, provider, tmp_path, route, last):
    async def handle(request):
        async def drop():
            request.transport.close()

        return await stream(request, b": begun\n\n" + last, drop)

    provider.handle, url = handle, start(record=tmp_path / "calls.jsonl").base_url
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    create, asked = {
        "chat": (client.chat.completions.create, ASK),
        "responses": (client.responses.create, {"model": "m", "input": "Hi"}),
        "messages": (anthropic.Anthropic(base_url=str(url), api_key="unused").messages.create, ASK | {"max_tokens": 9}),
    }[route]
    with pytest.raises((openai.APIError, anthropic.APIError), match="connection broke"):
        list(create(**asked, stream=True))
    start.stop()
    assert [call["status"] for call in recorded(tmp_path / "calls.jsonl")] == [502]


def test_clients_are_admitted_as_a_teams_are(start, provider, monkeypatch):
    http = start()
    for of_a_page in {"Origin": "http://a.example"}, {"Host": "a.example"}, {"Sec-Fetch-Site": "cross-site"}:
        assert http.get("/v1/files/f/content", headers=of_a_page).status_code == 403
    monkeypatch.setenv(KEY_VARIABLE, "sesame")
    http = start(max_body_bytes=200)
    offers = [{}, {"x-api-key": "wrong"}, {"x-api-key": "sesame"}, {"Authorization": "Bearer sesame"}]
    assert [http.post(CHAT, json=ASK, headers=offer).status_code for offer in offers] == [401, 401, 200, 200]
    assert http.post(CHAT, content=iter([b"x" * 150] * 2), headers=offers[-1]).status_code == 413
    assert http.get("/health").is_success and len(provider.seen) == 2 and "sesame" not in str(provider.seen)


def test_stalled_uploads_hold_no_slot_and_calls_do(start, provider):
    http = start(max_requests=1)
    with raw(http, f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{{"):
        assert http.get("/health").is_success and http.post(CHAT, json=ASK).is_success
    provider.handle = lambda request: stream(request, provider.gate)
    with ThreadPoolExecutor() as pool:
        held = pool.submit(http.post, CHAT, json=ASK)
        until(lambda: len(provider.seen) == 2)
        refused, provider.is_open = http.post(CHAT, json=ASK), True
    assert (held.result().status_code, refused.status_code, refused.headers["retry-after"]) == (200, 429, "1")


@given(st.lists(st.integers(0, 300)), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_only_the_usage_chunk_is_hidden_however_a_stream_is_cut(cuts, newline):
    before = b'data: {"choices": [], "prompt_filter_results": [], "usage": null}\n\n' + chunk('"usage": {')
    before += b'data: {"choices": [{"finish_reason": "stop"}], "usage": {"total_tokens": 1}}\n\n'
    usage, after = b'data: {"choices": [], "usage": {"total_tokens": 1}}\n\n', b"data: [DONE]"
    whole, shown = (before + usage + after).replace(b"\n", newline), without_usage()

    async def pieces():
        for begin, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True):
            yield whole[begin:end]

    async def relayed():
        return b"".join([shown(lines) async for lines in whole_lines(pieces())])

    assert asyncio.run(relayed()) == (before + after).replace(b"\n", newline)


def test_a_line_that_ends_in_a_carriage_return_flows_too(start, provider):
    provider.handle = lambda request: stream(request, b"data: {}\r\r", provider.gate)
    with start().stream("POST", CHAT, json=ASK, timeout=20) as response:
        assert next(response.iter_bytes()) == b"data: {}\r\r"


def test_a_provider_that_refuses_to_report_usage_is_asked_once(start, provider, tmp_path):
    async def handle(request):
        return web.Response(status=422) if "stream_options" in await request.json() else await model(request)

    provider.handle, http = handle, start(record=tmp_path / "calls.jsonl")
    assert all("42" in http.post(CHAT, json=ASK | {"stream": True}).text for _ in range(2))
    assert [b"include_usage" in seen.body for seen in provider.seen] == [True, False, False]


def test_a_recording(start, provider, tmp_path):
    (path := tmp_path / "calls.jsonl").write_text('{"format": "beam-ray call", "format_version": 1, "cut sh')
    path.chmod(0o644)
    http = start({"roles": {"critic": {"match": "You are the critic"}}}, record=path)
    critic = {"model": "m", "messages": [{"role": "system", "content": f"You are the critic \ud83d of {KEY}"}]}
    http.post(CHAT, content=json.dumps(critic))
    http.post(MESSAGES, json=ASK | {"stream": True}, headers={"x-beam-ray-role": "solver", "x-beam-ray-run": "7"})
    http.get("/v1/models")
    provider.handle = answering(status=401, text=f"<p>{KEY}</p>")
    http.post(CHAT, json=ASK)
    start.stop()
    first, second, third = map(json.loads, path.read_text().splitlines()[1:])
    assert (first["role"], first["run"], third["role"], third["status"]) == ("critic", None, None, 401)
    assert first["request"]["messages"][0]["content"] == "You are the critic \ud83d of ***"
    assert second.pop("time") > 1e9 and second.pop("seconds") > 0
    assert second.pop("response")["content"] == [{"type": "text", "text": "42"}]
    where = {"path": MESSAGES, "endpoint": f"{provider.url}/v1", "status": 200, "role": "solver", "run": "7"}
    assert second == {"format": "beam-ray call", "format_version": 1, "request": ASK | {"stream": True}} | where
    assert KEY not in path.read_text() and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_client_that_leaves_at_the_last_event_was_answered(start, provider, tmp_path):
    last = b'data: {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'
    provider.handle = lambda request: stream(request, chunk("42") + last, provider.gate)
    with start(record=tmp_path / "calls.jsonl").stream("POST", CHAT, json=ASK | {"stream": True}) as response:
        assert "data: [DONE]" in response.iter_lines()
    start.stop()
    assert [call["status"] for call in recorded(tmp_path / "calls.jsonl")] == [200]


def test_no_client_waits_for_the_recording(start, tmp_path):
    import fcntl

    http = start(record=tmp_path / "calls.jsonl")
    with (tmp_path / "calls.jsonl").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert all(http.post(CHAT, json=ASK).is_success for _ in range(3)) and not file.read()
    start.stop()
    assert len(recorded(tmp_path / "calls.jsonl")) == 3


def test_nothing_is_written_unless_asked_and_never_over_another_file(start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert start().post(CHAT, json=ASK).is_success
    with pytest.raises(InputError, match="not a recording"):
        start(record=tmp_path / "app.yaml")
    assert [path.name for path in tmp_path.iterdir()] == ["app.yaml"]
