"""The wire formats, against the SDKs' own types and stream parsers."""

import copy
import json
import random

import anthropic
import httpx2
import openai
import pytest

from beam_ray.core.messages import Reply
from beam_ray.models import wire
from beam_ray.models.wire import CHAT, MESSAGES, RESPONSES

each_format = pytest.mark.parametrize("form", wire.FORMATS.values(), ids=lambda form: form.name)

ASK = [{"role": "user", "content": "Hi"}]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
IMAGE = "data:image/png;base64,AAAA"
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
TOOL = {"name": "weather", "description": "Look it up."}
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "Here?"}, {"type": "image_url", "image_url": {"url": IMAGE}}],
    },
    {"role": "assistant", "content": "Looking.", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Rain"},
    {"role": "user", "content": "And?"},
]
REQUESTS = {
    CHAT: {
        "messages": [{"role": "developer", "content": [{"type": "text", "text": "Be brief."}]}, *CONVERSATION[1:]],
        "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
        "response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        "max_completion_tokens": 50,
    },
    RESPONSES: {
        "instructions": "Be brief.",
        "input": [
            {
                "role": "user",
                "content": [{"type": "input_text", "text": "Here?"}, {"type": "input_image", "image_url": IMAGE}],
            },
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "x"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            {"type": "function_call", "call_id": "c1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "Rain"},
            {"role": "user", "content": "And?"},
        ],
        "tools": [{"type": "function", "parameters": SCHEMA} | TOOL],
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "max_output_tokens": 50,
    },
    MESSAGES: {
        "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Here?"},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": "Rain"},
                    {"type": "text", "text": "And?"},
                ],
            },
        ],
        "tools": [TOOL | {"input_schema": SCHEMA}],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 50,
    },
}


def random_reply(rng):
    def text():
        return "".join(rng.choices(["a", " ", "\n\n", "\r", "é", "\u2028", '"', "data: ", "😀"], k=rng.randrange(8)))

    calls = [
        CALL | {"id": f"c{at}", "function": {"name": "f", "arguments": json.dumps({"x": text()}, ensure_ascii=False)}}
        for at in range(rng.randrange(3))
    ]
    plain, cached, writes, thought = (rng.choice([0, 7, 900]) for _ in range(4))
    return Reply(
        text(),
        1 + plain + cached + writes,
        thought + 3,
        False,
        rng.random() < 0.2,
        cached,
        writes,
        thought,
        "",
        calls or (),
    )


def rich(form):
    """A response with reasoning, citations and a field that we do not know."""
    body = form.response(Reply("Looking.", 20, 9, tool_calls=[CALL]), "m", "1") | {"novel": {"a": [1]}}
    if form is CHAT:
        body["choices"][0]["message"]["reasoning_content"] = "Hm."
        body["choices"].append(form.response(Reply("Another."), "m", "1")["choices"][0] | {"index": 1})
    elif form is RESPONSES:
        note = {"type": "url_citation", "url": "u", "title": "t", "start_index": 0, "end_index": 1}
        body["output"][0]["content"][0]["annotations"] = [note]
        body["output"].insert(
            0, {"id": "rs_1", "type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
        )
    else:
        note = {
            "type": "web_search_result_location",
            "url": "u",
            "title": "t",
            "cited_text": "c",
            "encrypted_index": "e",
        }
        body["content"][0]["citations"] = [note]
        body["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "s"})
    return body


def through_sdk(form, events):
    """What the SDK makes of a stream. It checks each event against its own types."""
    response = httpx2.Response(200, content=b"".join(events), headers={"content-type": "text/event-stream"})
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: response))
    settings = {
        "api_key": "k",
        "base_url": "http://127.0.0.1",
        "http_client": http,
        "_strict_response_validation": True,
    }
    if form is MESSAGES:
        with anthropic.Anthropic(**settings).messages.stream(model="m", messages=ASK, max_tokens=9) as stream:
            return stream.get_final_message().to_dict()
    if form is CHAT:
        with openai.OpenAI(**settings).chat.completions.stream(model="m", messages=ASK) as stream:
            list(stream)
            return stream.current_completion_snapshot.to_dict()
    with openai.OpenAI(**settings).responses.stream(model="m", input="Hi") as stream:
        seen = list(stream)
    body = seen[-1].response.to_dict()
    assert "".join(each.delta for each in seen if each.type == "response.output_text.delta") == form.reply(body).text
    return body


def essence(reply):
    calls = [(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in reply.tool_calls]
    return reply.text, calls, reply.ending, reply.usage


@each_format
def test_a_request_has_the_same_view_in_every_format(form):
    body = REQUESTS[form] | {"model": "m", "novel": 1}
    view = form.request(body)
    assert wire.detect(body) is form
    assert view[:4] == (CONVERSATION, REQUESTS[CHAT]["tools"], REQUESTS[CHAT]["response_format"], 50)
    assert view.extra["novel"] == 1


@each_format
def test_a_reply_survives_its_response_its_stream_and_the_sdk(form):
    rng = random.Random(0)
    for _ in range(25):
        reply = random_reply(rng)
        body = form.response(reply, "m", "1")
        assert wire.detect(body) is form and form.answered(body)
        assert form.reply(body) == reply
        assert form.fold(wire.decode(b"".join(form.events(body)))) == body
        assert essence(form.reply(through_sdk(form, form.events(body)))) == essence(reply)


@each_format
def test_reasoning_citations_and_unknown_fields_survive_a_stream(form):
    body = rich(form)
    events = form.events(body)
    assert form.fold(wire.decode(b": hello\n\n" + b"".join(events).replace(b"\n", b"\r\n"))) == body
    assert essence(form.reply(through_sdk(form, events))) == essence(Reply("Looking.", 20, 9, tool_calls=[CALL]))


def test_anthropics_input_leaves_out_the_cache():
    usage = {"input_tokens": 900, "cache_read_input_tokens": 50, "cache_creation_input_tokens": 7, "output_tokens": 1}
    events = [
        {"type": "message_start", "message": {"content": [], "usage": usage}},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 30, "input_tokens": None}},
    ]
    assert MESSAGES.reply(MESSAGES.fold(events)).usage[:4] == (957, 30, 50, 7)


def test_the_usage_chunk_is_optional():
    assert b"usage" not in b"".join(CHAT.events(rich(CHAT), usage=False))


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)])
def test_tool_calls_fold_from_fragments_however_they_are_numbered(indexes):
    deltas = []
    for id, index in zip("ab", indexes, strict=True):
        where = {} if index is None else {"index": index}
        deltas.append(where | {"id": id, "type": "function", "function": {"name": "weather", "arguments": ""}})
        deltas += [where | {"function": {"arguments": piece}} for piece in ('{"city"', ': "Oslo"}')]
    chunks = [{"choices": [{"delta": {"role": "assistant", "tool_calls": [delta]}}]} for delta in deltas]
    message = CHAT.fold(chunks)["choices"][0]["message"]
    assert message == {"role": "assistant", "content": None, "tool_calls": [CALL | {"id": id} for id in "ab"]}


@each_format
def test_a_stream_that_breaks_off_is_no_answer_but_keeps_its_text(form):
    events = form.events(form.response(Reply("Half", 5, 5), "m", "1"))
    begun = events[: 1 + next(at for at, each in enumerate(events) if b"Half" in each)]
    failed = [*begun, form.error_event(form.error(529, "Busy."))]
    for stream in begun, failed:
        body = form.fold(wire.decode(b"".join(stream) + b'data: {"cut'))
        assert not form.answered(body) and form.reply(body).text == "Half"
    assert body["error"]["message"] == "Busy."
    with pytest.raises((openai.APIError, anthropic.APIError), match="Busy"):
        through_sdk(form, failed)


@each_format
def test_a_refusal_is_no_answer_but_is_billed(form):
    body = form.response(Reply("", 5, 2), "m", "1")
    if form is CHAT:
        body["choices"][0]["finish_reason"] = "content_filter"
    elif form is RESPONSES:
        body["output"][0]["content"] = [{"type": "refusal", "refusal": "No."}]
    else:
        body["stop_reason"] = "refusal"
    assert not form.answered(body) and form.reply(body).tokens == 7


@each_format
def test_a_cap_only_lowers(form):
    caps = [
        form.request(form.capped(body, n)).max_tokens
        for body, n in [(REQUESTS[form], 20), (REQUESTS[form], 99), ({}, 30)]
    ]
    assert caps == [20, 50, 30]


def test_a_capped_request_is_one_that_the_model_takes():
    for model in "gpt-5-mini", "o3":
        assert CHAT.capped({"model": model}, 9) == {"model": model, "max_completion_tokens": 9}
    for model in "gpt-4o", "gpt-35-turbo", "llama3":
        assert CHAT.capped({"model": model}, 9) == {"model": model, "max_tokens": 9}
    thinking = {"max_tokens": 9000, "thinking": {"type": "enabled", "budget_tokens": 8000}}
    assert MESSAGES.capped(thinking, 9000) == thinking
    assert 1024 <= MESSAGES.capped(thinking, 1500)["thinking"]["budget_tokens"] < 1500
    assert MESSAGES.capped(thinking, 1024)["thinking"] == {"type": "disabled"}


def damaged(value, rng):
    if isinstance(value, dict):
        return {name: damage(each, rng) for name, each in value.items() if rng.random() > 0.03}
    return [damage(each, rng) for each in value] if isinstance(value, list) else value


def damage(value, rng):
    return (
        rng.choice([None, 3, -1, "x", [], [1], [{}], {}, {"a": 1}, True])
        if rng.random() < 0.07
        else damaged(value, rng)
    )


@each_format
def test_reading_takes_any_json_and_changes_nothing(form):
    rng, events = random.Random(0), wire.decode(b"".join(form.events(rich(form))))
    for _ in range(300):
        given = damaged(REQUESTS[form], rng), damaged(rich(form), rng), [damaged(each, rng) for each in events]
        request, response, stream = before = copy.deepcopy(given)
        assert wire.detect(request).request(form.capped(request, 9)) and form.request(request)
        for body in response, form.fold(stream):
            assert isinstance(form.reply(body).text, str) and form.answered(body) in (True, False)
        assert given == before
