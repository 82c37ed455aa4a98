"""The routes, under uvicorn as in Serve's proxy. test_deployment.py has what needs Ray."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import openai
import pytest
import uvicorn
from hypothesis import given
from hypothesis import strategies as st

from beam_ray.models.stack import Stack
from beam_ray.programs.team.storage import load_team
from beam_ray.serve import api
from beam_ray.serve.errors import ApiError
from beam_ray.serve.protocol import ChatRequest
from beam_ray.serve.service import Service
from beam_ray.serve.settings import KEY_VARIABLE, ServeSettings
from tests.endpoint import error, prompt_of
from tests.waiting import until

CHAT = "/v1/chat/completions"
ASK = {"model": "gpt-4o", "messages": [{"role": "user", "content": "What is 6 x 7?"}]}


@pytest.fixture
def start(write_team):
    """Returns an HTTP client of a new server."""
    with ExitStack() as stack:

        def start(team=None, sharing=1, **options):
            settings = ServeSettings.of({"team": team or write_team()} | options)
            service = Service(load_team(settings.team), "v1", Stack())
            service.share_endpoints(sharing)
            server = uvicorn.Server(uvicorn.Config(api.TeamAPI(settings, service), log_config=None, lifespan="off"))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False))

        yield start


def sdk(http, key="unused"):
    return openai.OpenAI(base_url=str(http.base_url.join("/v1")), api_key=key, max_retries=0)


def refusal(response, status):
    assert response.status_code == status
    problem = response.json()["error"]
    assert set(problem) == {"message", "type", "param", "code"}
    return problem


def hold(endpoint):
    """The model answers once the event is set."""
    go = threading.Event()

    async def respond(body):
        while not go.is_set():
            await asyncio.sleep(0.01)
        return "42"

    endpoint.respond = respond
    return go


def test_options_that_cannot_be_honoured_are_refused_by_name(start, endpoint):
    http = start()
    tool = {"type": "function", "function": {"name": "f"}}
    options = {"tools": [tool], "n": 2, "seed": 1, "logprobs": True, "response_format": {"type": "json_object"}}
    for name, value in (options | {"made_up": 1, "temperature": 9, "stream": "yes", "stop": 1}).items():
        problem = refusal(http.post(CHAT, json=ASK | {name: value}), 400)
        assert problem["param"] == name and name in problem["message"]
    assert not endpoint.requests
    idle = {"n": 1, "tools": [], "logprobs": False, "seed": None, "user": "ann", "top_p": 1, "stream": False}
    assert http.post(CHAT, json=ASK | idle).status_code == 200


def test_sampling_reaches_every_model_and_a_cap_only_lowers_the_final_reply(start, endpoint, write_team):
    chat = sdk(start(write_team({"max_tokens": 500, "temperature": 0.7}))).chat.completions

    def sent(**options):
        chat.create(**ASK, **options)
        return [(body["temperature"], body.get("top_p"), body["max_tokens"]) for body in endpoint.requests[-3:]]

    assert sent(temperature=0, top_p=0.5, max_tokens=20) == [(0, 0.5, 500), (0, 0.5, 500), (0, 0.5, 20)]
    assert sent(max_completion_tokens=9999) == sent() == [(0.7, None, 500)] * 3


def test_sampling_is_refused_for_a_team_of_functions(start, write_team):
    http = start(write_team(solver={"execute_fn": "json:dumps"}, decision_method="direct"))
    assert refusal(http.post(CHAT, json=ASK | {"temperature": 0}), 400)["param"] == "temperature"
    assert "6 x 7" in http.post(CHAT, json=ASK).json()["choices"][0]["message"]["content"]


def test_stop_and_a_cut_reply(start, endpoint):
    chat = sdk(start()).chat.completions
    endpoint.respond = lambda body: endpoint.completion(body, "one, two. three", finish="length")
    assert chat.create(**ASK).choices[0].finish_reason == "length"
    stopped = chat.create(**ASK, stop=[".", ","]).choices[0]
    assert (stopped.message.content, stopped.finish_reason) == ("one", "stop")


def test_run_takes_several_fields_and_returns_the_trace(start, endpoint, write_team):
    http = start(write_team(solver={"user_prompt_template": "{task} in {unit}"}))
    inputs = {"task": "{unit} 6 x 7", "unit": 12, "answer": "LABEL"}
    result = http.post("/run", json={"inputs": inputs, "trace": True}).json()
    assert "{unit} 6 x 7 in 12" in prompt_of(endpoint.requests[0])
    assert (result["output"], result["prediction"]) == ("The answer is 42", "42")
    reads = {turn["call"]: turn["read"] for turn in result["trace"]}
    assert reads == {"solver_1": [], "solver_2": [], "(decision)": ["solver_1", "solver_2"]}
    traced = sum(turn["prompt_tokens"] + turn["completion_tokens"] for turn in result["trace"])
    assert traced == result["usage"]["total_tokens"] == endpoint.tokens
    assert "trace" not in http.post("/run", json={"inputs": inputs}).json()
    assert "unit is missing" in refusal(http.post("/run", json={"inputs": {"task": "x"}}), 400)["message"]
    assert "/run" in refusal(http.post(CHAT, json=ASK), 400)["message"]


def test_a_chat_fills_a_lone_input_of_any_name(start, endpoint, write_team):
    team = write_team(solver={"user_prompt_template": "Q: {question}"}, decision_method="majority")
    assert start(team).post(CHAT, json=ASK).status_code == 200
    assert "Q: What is 6 x 7?" in prompt_of(endpoint.requests[0])


def test_bad_requests_get_errors_in_openais_shape(start, endpoint):
    http, json = start(max_body_bytes=200_000), {"content-type": "application/json"}
    half_a_character = rb'{"messages": [{"role": "user", "content": "\ud83d"}]}'
    for body in b"{", b"[]", b"{}", b"\xff", b"[" * 100_000, b'{"messages": []}', half_a_character, rb'{"\ud83d": 1}':
        refusal(http.post(CHAT, content=body, headers=json), 400)
    refusal(http.post("/run", content=rb'{"inputs": {"task": ["\ud83d"]}}', headers=json), 400)
    assert "200,000" in refusal(http.post(CHAT, content=b" " * 200_001, headers=json), 413)["message"]
    refusal(http.post(CHAT, content=iter([b" " * 150_000] * 2), headers=json), 413)  # with no Content-Length
    refusal(http.get(CHAT), 405)
    refusal(http.post("/v1/embeddings", json={}), 404)
    assert not endpoint.requests


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from([*ChatRequest.model_fields, "n", "tools", "response_format"]), values)
def test_any_value_of_an_option_is_taken_or_refused_by_name(name, value):
    try:
        ChatRequest.read(ASK | {name: value})
    except ApiError as refused:
        assert refused.status == 400 and name in str(refused)


def test_without_a_key_only_programs_on_this_machine_are_answered(start, endpoint):
    http = start()
    for header in (
        {"origin": "https://page.example"},
        {"origin": "null"},
        {"host": "rebound.example:8000"},
        {"host": "127.0.0.1.example"},
        {"x-forwarded-for": "192.0.2.1"},  # uvicorn then reports a caller from elsewhere
    ):
        assert KEY_VARIABLE in refusal(http.post(CHAT, json=ASK, headers=header), 403)["message"]
    refusal(http.post(CHAT, json=ASK, headers={"content-type": "text/plain"}), 415)
    preflight = http.options(CHAT, headers={"origin": "https://page.example", "access-control-request-method": "POST"})
    assert "access-control-allow-origin" not in preflight.headers
    assert not endpoint.requests
    for host in "localhost:8000", "[::1]:8000", "[::1]":
        assert http.get("/v1/models", headers={"host": host}).status_code == 200


def test_with_a_key_everything_but_health_needs_it(start, endpoint, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "sesame")
    http = start()
    with pytest.raises(openai.AuthenticationError):
        sdk(http, "sesam").chat.completions.create(**ASK)
    refusal(http.get("/v1/models"), 401)
    refusal(http.post("/run", json={"inputs": {"task": "x"}}, headers={"authorization": b"Bearer \xe9"}), 401)
    assert http.get("/health").json() == {"status": "ok", "version": "v1"}
    assert not endpoint.requests
    elsewhere = {"authorization": "Bearer sesame", "host": "team.example", "x-forwarded-for": "192.0.2.1"}
    assert http.post(CHAT, json=ASK, headers=elsewhere).status_code == 200
    assert "sesame" not in str(endpoint.headers)


@pytest.mark.parametrize("stream", [False, True])
def test_an_endpoints_words_reach_neither_client_nor_log(start, endpoint, write_team, monkeypatch, caplog, stream):
    monkeypatch.setenv("MODEL_KEY", "sk-PRIVATE")
    monkeypatch.setattr(api.log, "handlers", [caplog.handler])
    http = start(write_team({"api_key_env": "MODEL_KEY"}))
    for failure, status, code in (
        ((401, "PRIVATE key sk-PRIVATE"), 502, "upstream_key"),
        ((404, "PRIVATE"), 502, "upstream_model"),
        ((429, "PRIVATE", "insufficient_quota"), 502, "upstream_quota"),
        ((400, "PRIVATE"), 502, "upstream_error"),
        ((400, "PRIVATE maximum context length"), 400, "context_length_exceeded"),
    ):
        endpoint.respond = lambda body, failure=failure: error(*failure)
        response = http.post(CHAT, json=ASK | {"stream": stream})
        assert refusal(response, status)["code"] == code
        assert "PRIVATE" not in response.text and endpoint.url not in response.text
    assert "the key was refused (HTTP 401)" in caplog.text and "PRIVATE" not in caplog.text


def test_of_an_exception_in_a_function_only_the_class_is_told(start, write_team):
    http = start(write_team(solver={"execute_fn": "json:loads", "count": 1}, decision_method="direct"))
    assert refusal(http.post(CHAT, json=ASK), 502)["message"] == "The team's agent solver failed: it raised TypeError."


def test_a_slow_stream_is_kept_alive_and_can_still_fail(start, endpoint, monkeypatch):
    monkeypatch.setattr(api, "HEARTBEAT", 0.01)
    http, go = start(), hold(endpoint)
    with http.stream("POST", CHAT, json=ASK | {"stream": True}) as response:
        lines = response.iter_lines()
        assert ": working" in lines
        go.set()
        assert '"content": "42"' in (rest := "".join(lines)) and rest.endswith("[DONE]")
    go.clear()
    chunks = sdk(http).chat.completions.create(**ASK, stream=True)
    endpoint.respond = lambda body: error(400, "no")
    go.set()
    with pytest.raises(openai.APIError, match="failed"):
        list(chunks)


def test_overload_is_refused_while_the_others_are_still_at_work(start, endpoint):
    http, go = start(max_requests=2), hold(endpoint)
    with ThreadPoolExecutor() as pool:
        admitted = [pool.submit(http.post, CHAT, json=ASK) for _ in range(2)]
        until(lambda: endpoint.in_flight == 4)
        refused, health = http.post(CHAT, json=ASK), http.get("/health")
        go.set()
    assert refusal(refused, 429)["type"] == "rate_limit_error" and refused.headers["retry-after"] == "1"
    assert [response.result().status_code for response in admitted] + [health.status_code] == [200] * 3
    assert http.post(CHAT, json=ASK).status_code == 200


def stall(http):
    """A connection that has sent a request's head, and that the server is waiting on for the body."""
    connection = socket.create_connection((http.base_url.host, http.base_url.port), timeout=10)
    head = "Host: localhost", "Content-Type: application/json", "Content-Length: 100", "Expect: 100-continue"
    connection.sendall("\r\n".join([f"POST {CHAT} HTTP/1.1", *head, "", ""]).encode())
    assert b" 100 " in connection.recv(1000)
    return connection


def test_stalled_uploads_keep_nobody_out_and_do_not_pile_up(start):
    http = start(max_requests=2)
    with stall(http) as oldest, stall(http):
        assert http.post(CHAT, json=ASK).status_code == 200
        assert b" 429 " in oldest.recv(1000)


def test_a_stalled_upload_is_given_up(start, monkeypatch):
    monkeypatch.setattr(api, "UPLOAD_SECONDS", 0.05)
    with stall(start()) as connection:
        assert b" 408 " in connection.recv(1000)


def test_a_request_past_its_time_stops_its_calls(start, endpoint):
    http = start(timeout=0.3)
    hold(endpoint)
    refusal(http.post(CHAT, json=ASK | {"stream": True}), 504)
    until(lambda: endpoint.in_flight == 0)


def test_each_client_gets_its_own_reply_within_the_replicas_share_of_the_endpoint(start, endpoint, write_team):
    endpoint.respond, endpoint.latency = lambda body: body["messages"][-1]["content"], 0.01
    http = start(write_team({"max_concurrency": 12}), sharing=3)

    def ask(number):
        return http.post("/run", json={"inputs": {"task": f"<{number}>"}}).json()["output"]

    with ThreadPoolExecutor(20) as pool:
        for number, output in enumerate(pool.map(ask, range(40))):
            assert output.count("<") == output.count(f"<{number}>") == 3
    assert endpoint.peak <= 4
