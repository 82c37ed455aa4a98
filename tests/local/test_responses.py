"""What real servers send, and what the gate is told. Each goes over HTTP and through the SDK, which unwraps some."""

import asyncio

import pytest
from aiohttp import web

from beam_ray import CallFailed, EndpointError, LLMRegistry, TryAgain
from beam_ray.core.errors import RateLimited
from beam_ray.core.usage import Usage
from tests.endpoint import Endpoint

FREE, UNKNOWN = (0, 0), None
TOO_LONG = CallFailed, "prompt is too long", FREE
NO_MODEL, BAD_KEY = (EndpointError, "no such model", None), (EndpointError, "key was refused", None)
BAD_SETTING, CANNOT_RUN = (EndpointError, "setting was refused", None), (EndpointError, "cannot run this model", None)
SLOW_DOWN, AGAIN = (RateLimited, "HTTP", FREE), (TryAgain, "HTTP", FREE)


def error(message, type="invalid_request_error", code=None, param=None):
    return {"error": {"message": message, "type": type, "param": param, "code": code}}


def flat(message, type="BadRequestError"):
    """As vLLM wrote errors before it took OpenAI's wrapper."""
    return {"object": "error", "message": message, "type": type, "param": None, "code": 400}


ERRORS = {
    "OpenAI": [
        (401, error("Incorrect API key provided", code="invalid_api_key"), BAD_KEY),
        (404, error("The model `m` does not exist", code="model_not_found"), NO_MODEL),
        (400, error("Your messages resulted in 204308 tokens.", code="context_length_exceeded"), TOO_LONG),
        (429, error("Rate limit reached for m on tokens per min", "tokens", "rate_limit_exceeded"), SLOW_DOWN),
        (429, error("Request too large for m on tokens per min", "tokens", "rate_limit_exceeded"), TOO_LONG),
        (429, error("You exceeded your current quota", "insufficient_quota"), (EndpointError, "used up", None)),
        (400, error("max_tokens is too large: 20480.", code="invalid_value", param="max_tokens"), BAD_SETTING),
        (
            400,
            error("Could not finish the message because max_tokens or model output limit was reached."),
            (CallFailed, "Raise llm.max_tokens", UNKNOWN),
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
    "Bedrock": [(429, {"message": "Too many tokens, please wait before trying again."}, SLOW_DOWN)],
}


@pytest.fixture(scope="module")
def server():
    with Endpoint() as endpoint:
        yield endpoint


def ask(server, respond):
    server.respond = respond
    llm = LLMRegistry.get("m", base_url=server.url)
    return asyncio.run(llm.complete([{"role": "user", "content": "hi"}]))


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
