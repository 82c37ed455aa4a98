"""The client and its retries, against a real server."""

import asyncio
import itertools
import time

import pytest
from aiohttp import web

from beam_ray import (
    AgentGraph,
    BEAMConfig,
    CallFailed,
    EndpointError,
    FakeLLM,
    InputError,
    LLMRegistry,
    match_any,
    match_contains,
    respond_with,
)
from beam_ray.core.messages import Request
from beam_ray.core.usage import Usage
from beam_ray.models import retried
from tests.endpoint import Endpoint, error, prompt_of

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retried, "INITIAL_BACKOFF", 0.002)


def solo(endpoint, agents=1, **settings):
    config = BEAMConfig(
        llm=endpoint.llm(**settings), agents=[{"name": "a", "count": agents}], decision_method="direct", scorer="number"
    )
    return AgentGraph(config, "local")


def test_gen_and_agen_work_from_any_loop_and_tokens_come_from_usage(endpoint):
    llm = LLMRegistry.get(
        "m", base_url=endpoint.url, temperature=0.2, options={"top_p": 0.5, "extra_body": {"top_k": 3}}
    )
    assert llm.gen(HELLO) == asyncio.run(llm.agen(HELLO)) == "The answer is 42"
    assert asyncio.run(llm.complete(HELLO)).tokens * 3 == endpoint.tokens
    assert endpoint.requests[0] == {
        "model": "m",
        "messages": HELLO,
        "max_tokens": 1000,
        "temperature": 0.2,
        "top_p": 0.5,
        "top_k": 3,
    }


async def stall(endpoint, body):
    await asyncio.sleep(30)


FAULTS = {
    "429": lambda endpoint, body: error(429, "slow down"),
    "500": lambda endpoint, body: error(500, "oops"),
    "html": lambda endpoint, body: web.Response(status=502, text="<html>Bad Gateway</html>", content_type="text/html"),
    "html with 200": lambda endpoint, body: web.Response(text="<html>Log in</html>", content_type="text/html"),
    "half a body": lambda endpoint, body: web.Response(text='{"choices": [', content_type="application/json"),
    "no choices": lambda endpoint, body: {"choices": []},
    "dropped": lambda endpoint, body: Endpoint.DROP,
    "null content": lambda endpoint, body: endpoint.completion(body, None),
    "stall": stall,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_passing_faults_are_retried(endpoint, fault):
    endpoint.respond = lambda body: FAULTS[fault](endpoint, body) if len(endpoint.requests) < 3 else "It is 7"
    answer = solo(endpoint, timeout=0.5 if fault == "stall" else 60).answer("q")
    assert (answer.prediction, len(endpoint.requests)) == ("7", 3)
    assert answer.paid.tokens >= endpoint.tokens


def test_a_lasting_fault_is_tried_by_one_retry_layer_and_never_passed_on(endpoint):
    endpoint.respond = lambda body: error(500, "oops")
    with pytest.raises(CallFailed, match="a_1: HTTP 500: oops"):
        solo(endpoint, agents=2).answer("q")
    assert len(endpoint.requests) == retried.ATTEMPTS
    assert not any("oops" in prompt_of(body) for body in endpoint.requests)


def test_retry_after_is_honoured(endpoint):
    times = []
    endpoint.respond = lambda body: (
        times.append(time.monotonic()) or ("1" if times[1:] else error(429, "", **{"Retry-After": "0.3"}))
    )
    solo(endpoint).answer("q")
    assert times[1] - times[0] >= 0.3


def test_concurrency_is_capped_and_adapts_to_refusals(endpoint):
    async def many(graph):
        return await asyncio.gather(*(graph.aanswer(f"q{n}") for n in range(200)))

    endpoint.latency = 0.005
    asyncio.run(many(solo(endpoint, max_concurrency=5)))
    assert endpoint.peak == 5

    endpoint.respond = lambda body: error(429, "", **{"retry-after-ms": "5"}) if endpoint.in_flight > 4 else "1"
    endpoint.requests.clear()
    asyncio.run(many(solo(endpoint)))
    assert len(endpoint.requests) < 400  # without adapting, most attempts would be refused


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (lambda: error(401, "Incorrect API key provided: sk-SECRET", "invalid_api_key"), "key was refused"),
        (lambda: error(404, "The model `m` does not exist", "model_not_found"), "no such model"),
        (lambda: error(429, "You exceeded your current quota", "insufficient_quota"), "quota"),
    ],
)
def test_what_no_retry_can_mend_stops_at_once_also_from_an_actor(endpoint, runtime, monkeypatch, response, cause):
    monkeypatch.setenv("TEAM_KEY", "sk-SECRET")
    endpoint.respond = lambda body: response()
    with (
        AgentGraph(solo(endpoint, api_key_env="TEAM_KEY").config, runtime) as graph,
        pytest.raises(EndpointError, match=cause) as stop,
    ):
        graph.answer("q")
    assert "SECRET" not in str(stop.value)
    assert [headers["Authorization"] for headers in endpoint.headers] == ["Bearer sk-SECRET"]


def test_an_address_where_nothing_listens_is_named():
    with Endpoint() as closed:
        graph = solo(closed)
    with pytest.raises(EndpointError, match=f"cannot connect to {closed.url}"):
        graph.answer("q")


@pytest.mark.parametrize(
    ("respond", "cause"),
    [
        (lambda endpoint, body: endpoint.completion(body, None, refusal="I will not"), "refused: I will not"),
        (lambda endpoint, body: endpoint.completion(body, "<think>Maybe 5", "length"), "Raise llm.max_tokens"),
        (lambda endpoint, body: endpoint.completion(body, None, tool_calls=[{"id": "1"}]), "called a tool"),
        (lambda endpoint, body: error(403, "Your input was flagged by moderation"), "prompt was refused"),
        (
            lambda endpoint, body: error(400, "maximum context length is 8192 tokens", "context_length_exceeded"),
            "too long",
        ),
    ],
)
def test_what_spoils_one_task_fails_it_without_a_retry(endpoint, respond, cause):
    endpoint.respond = lambda body: respond(endpoint, body)
    with pytest.raises(CallFailed, match=cause):
        solo(endpoint, max_tokens=1000).answer("q")
    assert len(endpoint.requests) == 1


@pytest.mark.parametrize(
    "usage",
    [{}, {"usage": None}, {"usage": {"prompt_tokens": None}}, {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}],
)
def test_unknown_usage_is_flagged_and_charged_at_the_reservation(endpoint, usage):
    endpoint.respond = lambda body: {"choices": endpoint.completion(body, "5")["choices"]} | usage
    answer = solo(endpoint).answer("q")
    assert answer.turns[0].reply.estimated
    assert 0 < answer.cost.tokens < 1000 < answer.paid.tokens


@pytest.mark.parametrize("text", ["<think>SECRET 9</think>\nIt is 5", "SECRET 9\n</think>It is 5"])
def test_thinking_is_billed_but_neither_passed_on_nor_searched(endpoint, text):
    endpoint.respond = lambda body: endpoint.completion(body, text, reasoning_content="SECRET 8")
    answer = solo(endpoint, agents=2).answer("q")
    assert (answer.output, answer.cost.tokens) == ("It is 5", endpoint.tokens)
    assert "It is 5" in prompt_of(endpoint.requests[1])
    assert "SECRET" not in prompt_of(endpoint.requests[1])


def test_a_model_that_rejects_max_tokens_and_temperature_still_gets_a_cap(endpoint):
    def respond(body):
        if "max_tokens" in body:
            return error(
                400,
                "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            )
        if "temperature" in body:
            return error(400, "Unsupported value: 'temperature' does not support 0.7 with this model.")
        return "5"

    endpoint.respond, graph = respond, solo(endpoint, temperature=0.7, max_tokens=77)
    assert graph.answer("q").output == graph.answer("q").output == "5"
    assert len(endpoint.requests) == 4
    assert endpoint.requests[-1]["max_completion_tokens"] == 77


def test_openais_credentials_go_elsewhere_only_when_named(endpoint, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "SECRET")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: SECRET")
    monkeypatch.setenv("TENANT", "blue")
    solo(endpoint, headers_env={"X-Tenant": "TENANT"}).answer("q")
    solo(endpoint, api_key_env="OPENAI_API_KEY").answer("q")
    unnamed, named = endpoint.headers
    assert "SECRET" not in "".join(itertools.chain(*unnamed.items()))
    assert (unnamed["X-Tenant"], named["Authorization"]) == ("blue", "Bearer SECRET")


def test_a_redirect_is_not_followed(endpoint):
    with Endpoint() as elsewhere:
        endpoint.respond = lambda body: web.Response(
            status=307, headers={"Location": f"{elsewhere.url}/chat/completions"}
        )
        with pytest.raises(EndpointError, match="307"):
            LLMRegistry.get("m", base_url=endpoint.url).gen([{"role": "user", "content": "hi"}])
    assert not elsewhere.requests


def test_a_cookie_never_goes_out_with_another_key(endpoint, monkeypatch):
    def respond(body):
        return web.json_response(endpoint.completion(body, "1"), headers={"Set-Cookie": f"of={body['model']}"})

    endpoint.respond, url = respond, endpoint.url.replace("127.0.0.1", "localhost")  # a bare address gets no cookie
    monkeypatch.setenv("TENANT", "blue")
    keys = {"a": {"api_key": "a"}, "b": {"api_key": "b"}, "c": {"api_key": "b", "headers_env": {"X-Key": "TENANT"}}}
    for model, settings in [*keys.items(), ("d", {})] * 2:
        LLMRegistry.get(model, base_url=url, **settings).gen(HELLO)
        assert endpoint.headers[-1].get("Cookie") in (None, f"of={model}")


def test_openais_own_address_gets_its_key_and_project(endpoint, monkeypatch):
    for name, value in ("BASE_URL", endpoint.url), ("API_KEY", "sk-1"), ("PROJECT_ID", "p"):
        monkeypatch.setenv(f"OPENAI_{name}", value)
    LLMRegistry.get("m").gen(HELLO)
    (sent,) = endpoint.headers
    assert (sent["Authorization"], sent["OpenAI-Project"], sent["Content-Type"]) == (
        "Bearer sk-1",
        "p",
        "application/json",
    )


def test_the_environments_proxy_is_used_and_a_compressed_reply_is_read(endpoint, monkeypatch):
    def compressed(body):
        response = web.json_response(endpoint.completion(body, "ünïcode " + body["messages"][0]["content"]))
        response.enable_compression(web.ContentCoding.gzip)
        return response

    endpoint.respond = compressed
    monkeypatch.setenv("http_proxy", endpoint.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("NO_PROXY", raising=False)
    with Endpoint() as behind:
        assert LLMRegistry.get("m", base_url=behind.url).gen([{"role": "user", "content": "你好"}]) == "ünïcode 你好"
    assert not behind.requests


def test_a_missing_key_is_bad_input(endpoint):
    with pytest.raises(InputError, match="NO_SUCH_KEY is not set"):
        solo(endpoint, api_key_env="NO_SUCH_KEY").answer("q")
    assert not endpoint.requests


def test_the_fake_takes_its_first_matching_rule_and_raises_without_one():
    picky = (match_contains("hello"), respond_with(b"hi"))
    assert FakeLLM([picky, (match_any(), respond_with("else"))]).gen(HELLO) == "hi"
    with pytest.raises(EndpointError, match="no rule"):
        FakeLLM([picky]).gen([{"role": "user", "content": "bye"}])


def test_tools_usage_and_unknown_fields_travel_both_ways(endpoint):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "completion_tokens_details": {"reasoning_tokens": 15},
    }
    rest = {"usage": usage, "service_tier": "flex", "citations": ["a"]}
    endpoint.respond = lambda body: endpoint.completion(body, None, "tool_calls", tool_calls=[call], signed="x") | rest
    request = Request(HELLO, [{"type": "function"}], {"type": "json_object"}, 7, {"novel": [1]})
    reply = asyncio.run(LLMRegistry.get(**endpoint.llm()).complete_request(request))
    sent = {"tools": [{"type": "function"}], "response_format": {"type": "json_object"}, "max_tokens": 7, "novel": [1]}
    assert endpoint.requests == [{"model": "m", "messages": HELLO} | sent]
    assert (reply.text, reply.tool_calls, reply.ending) == ("", [call], "tool_calls")
    assert reply.usage == Usage(100, 20, cached=60, cache_writes=30, reasoning=15, service_tier="flex")
    assert reply.extra == {"response": {"citations": ["a"]}, "message": {"signed": "x"}}
