"""What real servers send, and what it is taken to mean. Each goes over HTTP and through the SDK."""

import asyncio

import pytest
from aiohttp import web

from beam_ray import CallFailed, EndpointError, LLMRegistry, TryAgain
from beam_ray.core.errors import OutOfTokens, RateLimited
from beam_ray.core.usage import Usage
from tests.endpoint import Endpoint

FREE, UNKNOWN = (0, 0), None
TOO_LONG = CallFailed, "prompt is too long", FREE
NO_MODEL, BAD_KEY = (EndpointError, "no such model", None), (EndpointError, "key was refused", None)
BAD_SETTING, CANNOT_RUN = (EndpointError, "setting was refused", None), (EndpointError, "cannot run this model", None)
SLOW_DOWN, AGAIN = (RateLimited, "HTTP", FREE), (TryAgain, "HTTP", FREE)
NO_QUOTA = EndpointError, "used up", None


def error(message, type="invalid_request_error", code=None, param=None):
    return {"error": {"message": message, "type": type, "param": param, "code": code}}


def flat(message, type="BadRequestError"):
    """As vLLM wrote errors before it took OpenAI's wrapper."""
    return {"object": "error", "message": message, "type": type, "param": None, "code": 400}


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"@type": "google.rpc.RetryInfo", "retryDelay": "37s"}]
    return [{"error": {"code": 429, "message": "You exceeded your current quota.", "details": details}}]


def openrouter(code, message, **metadata):
    return {"error": {"code": code, "message": message, "metadata": metadata}}


ERRORS = {
    "OpenAI": [
        (401, error("Incorrect API key provided", code="invalid_api_key"), BAD_KEY),
        (404, error("The model `m` does not exist", code="model_not_found"), NO_MODEL),
        (400, error("Your messages resulted in 204308 tokens.", code="context_length_exceeded"), TOO_LONG),
        (429, error("Rate limit reached for m on tokens per min", "tokens", "rate_limit_exceeded"), SLOW_DOWN),
        (429, error("Request too large for m on tokens per min", "tokens", "rate_limit_exceeded"), TOO_LONG),
        (429, error("You exceeded your current quota", "insufficient_quota"), NO_QUOTA),
        (400, error("max_tokens is too large: 20480.", code="invalid_value", param="max_tokens"), BAD_SETTING),
        (
            400,
            error("Could not finish the message because max_tokens or model output limit was reached."),
            (OutOfTokens, "Raise llm.max_tokens", UNKNOWN),
        ),
    ],
    "vLLM": [
        (400, flat("This model's maximum context length is 16384 tokens. However, you requested 122946"), TOO_LONG),
        (400, error("'max_tokens' is too large: 32000. This model's maximum context length is 8192"), TOO_LONG),
        (404, flat("The model `m` does not exist.", "NotFoundError"), NO_MODEL),
        (401, {"error": "Unauthorized"}, BAD_KEY),
        (400, flat("default chat template is no longer allowed, so you must provide a chat template"), CANNOT_RUN),
    ],
    "llama.cpp": [
        (503, error("Loading model", "unavailable_error", 503), AGAIN),
        (401, error("Invalid API Key", "authentication_error", 401), BAD_KEY),
        (404, error("File Not Found", "not_found_error", 404), NO_MODEL),
        (400, error("request (1831 tokens) exceeds the available context size", "exceed_context_size_error"), TOO_LONG),
        (500, error("the request exceeds the available context size.", "exceed_context_size_error", 500), TOO_LONG),
        (500, error("Context size has been exceeded.", "server_error", 500), (TryAgain, "max_concurrency", UNKNOWN)),
        (400, error('response_format type must be one of "text" or "json_object", but got: x'), BAD_SETTING),
        (400, error("Automatic parser generation failed: JSON schema conversion failed"), BAD_SETTING),
    ],
    "Ollama": [
        (404, error('model "m" not found, try pulling it first', "api_error"), NO_MODEL),
        (503, error("server busy, please try again.  maximum pending requests exceeded", "api_error"), SLOW_DOWN),
        (500, error("model requires more system memory (5.3 GiB) than is available", "api_error"), CANNOT_RUN),
    ],
    "transformers serve": [
        (400, {"detail": "The prompt has 1831 tokens, but the model takes at most 512 (`--max-model-len`)."}, TOO_LONG),
        (400, {"detail": "The prompt has 900 tokens, but the KV cache holds at most 512 tokens"}, TOO_LONG),
        (400, {"detail": "Server is pinned to 'smollm2'; requested 'm'."}, NO_MODEL),
        (422, {"detail": "Unexpected fields in the request: {'foo'}"}, BAD_SETTING),
        (404, {"detail": "Not Found"}, NO_MODEL),
        (503, {"error": "The continuous batching worker is dead and can't take requests"}, AGAIN),
    ],
    "OpenRouter": [
        (402, openrouter(402, "This would exceed your credits.", reason="in_flight_budget_exhausted"), SLOW_DOWN),
        (402, openrouter(402, "You requested up to 1000 tokens, but can only afford 12."), NO_QUOTA),
        (429, openrouter(429, "Rate limit exceeded: free-models-per-day"), NO_QUOTA),
        (429, openrouter(429, "Rate limit exceeded: free-models-per-min"), SLOW_DOWN),
        (400, openrouter(400, "m is not a valid model ID"), NO_MODEL),
        (200, openrouter(429, "m is temporarily rate-limited upstream"), SLOW_DOWN),
        (200, openrouter(402, "Insufficient credits"), NO_QUOTA),
        (200, openrouter(400, "Provider returned error", raw="prompt is too long: 210000 tokens"), TOO_LONG),
        (200, openrouter(502, "Provider disconnected"), (TryAgain, "disconnected", UNKNOWN)),
        (
            200,
            {
                "choices": [{"message": {"content": "It is 4"}} | openrouter(502, "Provider disconnected")],
                "usage": {"prompt_tokens": 9, "completion_tokens": 3},
            },
            (TryAgain, "disconnected", (9, 3)),
        ),
    ],
    "Gemini": [
        (429, gemini("GenerateRequestsPerMinutePerProjectPerModel"), SLOW_DOWN),
        (429, gemini("GenerateRequestsPerDayPerProjectPerModel"), NO_QUOTA),
        (400, [error("Developer instruction is not enabled for models/gemma-3")], CANNOT_RUN),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}, (CallFailed, "refused", UNKNOWN)),
        (200, {"choices": [{"finish_reason": "length"}]}, (OutOfTokens, "before any answer", UNKNOWN)),
    ],
    "Anthropic": [
        (400, error("You have reached your specified API usage limits. You will regain access on"), NO_QUOTA),
        (429, error("This request would exceed your account's monthly spend limit.", "rate_limit_error"), NO_QUOTA),
        (529, error("Overloaded", "overloaded_error"), AGAIN),
    ],
    "DeepSeek": [(400, error("The supported API model names are a, b, but you passed deepseek-chat."), NO_MODEL)],
    "Groq": [
        (429, error("Rate limit reached for m on tokens per day (TPD). Please try again in 6m2s"), NO_QUOTA),
        (400, error("The model `m` has been decommissioned", code="model_decommissioned"), NO_MODEL),
    ],
    "Bedrock": [(429, {"message": "Too many tokens, please wait before trying again."}, SLOW_DOWN)],
}


@pytest.fixture(scope="module")
def server():
    with Endpoint() as endpoint:
        yield endpoint


def ask(server, respond, prompt="hi"):
    server.respond = respond
    llm = LLMRegistry.get("m", base_url=server.url)
    return asyncio.run(llm.complete([{"role": "user", "content": prompt}]))


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [pytest.param(*case, id=f"{name} {case[0]}") for name, cases in ERRORS.items() for case in cases],
)
def test_errors(server, status, body, expected):
    kind, words, billed = expected
    with pytest.raises(kind, match=words) as caught:
        ask(server, lambda _: web.json_response(body, status=status))
    assert type(caught.value) is kind and getattr(caught.value, "billed", None) == (billed and Usage(*billed))


@pytest.mark.parametrize("finish", ["abort", "insufficient_system_resource", "error"])
def test_half_a_reply_is_billed_and_asked_for_again(server, finish):
    with pytest.raises(TryAgain, match="broke the reply off") as caught:
        ask(server, lambda body: server.completion(body, "The answer is 4", finish))
    assert caught.value.billed == Usage(1, 4)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_thinking_in_a_field_of_its_own_is_not_the_answer(server, field):
    assert ask(server, lambda body: server.completion(body, "42", **{field: "41?"})).text == "42"
    with pytest.raises(CallFailed, match="before any answer"):
        ask(server, lambda body: server.completion(body, None, "length", **{field: "41?"}))


def test_the_wait_is_read_from_geminis_body_and_a_wait_of_hours_is_a_quota(server):
    with pytest.raises(RateLimited) as caught:
        ask(server, lambda _: web.json_response(gemini("RequestsPerMinute"), status=429))
    assert caught.value.retry_after == 37
    with pytest.raises(EndpointError, match="used up"):
        ask(server, lambda _: web.json_response(error("Slow down"), status=429, headers={"Retry-After": "40000"}))


def reporting(server, **usage):
    return lambda body: server.completion(body, "42") | {"usage": {"completion_tokens": 5} | usage}


PROSE, CHINESE = "The parcel was sent on Monday, and is late. " * 4500, "包裹周一寄出至今还没有送到。" * 4500


@pytest.mark.parametrize(
    ("prompt", "read"),
    [(PROSE, 4096), (PROSE[:24_000], 2050), (PROSE[:24_000], 4096), (CHINESE, 4096)],
    ids=["long", "halved", "a quarter", "Chinese"],
)
def test_a_prompt_that_the_server_cut_in_silence_fails_and_is_billed(server, prompt, read):
    with pytest.raises(CallFailed, match=f"too long.*read only {read:,}") as caught:
        ask(server, reporting(server, prompt_tokens=read, prompt_tokens_details={"cached_tokens": 100}), prompt)
    assert type(caught.value) is CallFailed and caught.value.billed.tokens == read + 5


@pytest.mark.parametrize(
    ("prompt", "usage"),
    [
        (PROSE, {"prompt_tokens": 49_500}),
        ("-" * 100_000 + " " * 100_000, {"prompt_tokens": 2400}),
        (" responsibilities" * 4096, {"prompt_tokens": 4096}),
        (PROSE, {"prompt_tokens": 4096, "cache_read_input_tokens": 45_000}),
        (PROSE, {"prompt_tokens": 4096, "prompt_tokens_details": {"cached_tokens": 45_000}}),
        (PROSE, {"prompt_tokens": 12}),
    ],
    ids=["prose", "rules", "long words", "cache beside", "cache in details", "cache unreported"],
)
def test_an_honest_count_is_not_taken_for_a_cut(server, prompt, usage):
    assert ask(server, reporting(server, **usage), prompt).text == "42"


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({"total_tokens": 905, "completion_tokens_details": {"reasoning_tokens": 800}}, Usage(100, 805, reasoning=800)),
        ({"prompt_cache_hit_tokens": 64}, Usage(100, 5, cached=64)),
        (
            {"total_tokens": 145, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10},
            Usage(140, 5, 30, 10),
        ),
    ],
    ids=["xAI", "DeepSeek", "cache beside the prompt"],
)
def test_each_providers_usage_is_read_whole(server, usage, expected):
    assert ask(server, reporting(server, prompt_tokens=100, **usage)).usage == expected
