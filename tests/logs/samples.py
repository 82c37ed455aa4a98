"""One agent's run of two calls, as each exporter would write it."""

import json

SYSTEM, QUESTION, RESULT, ANSWER = "You are the forecaster.", "Wetter in Zürich?", "sunny, 21 °C", "It is sunny."
MODEL, ARGUMENTS, START = "gpt-4o", {"city": "Zürich"}, 1_760_000_000
FUNCTION = {"name": "weather", "description": "The weather now.", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": json.dumps(ARGUMENTS)}}
CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": RESULT},
    {"role": "assistant", "content": ANSWER},
]
# The place of each reply, and its input, output, cached and reasoning tokens.
TURNS = [(2, 1500, 40, 0, 30), (4, 1600, 20, 1024, 0)]


def iso(at):
    return f"2025-10-09T08:53:2{at}.000Z"


def completion(at, read, written, cached, reasoning):
    details = {
        "prompt_tokens_details": {"cached_tokens": cached},
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }
    usage = {"prompt_tokens": read, "completion_tokens": written, **details}
    return {"id": f"r{at}", "model": MODEL, "choices": [{"message": CHAT[at], "finish_reason": "stop"}], "usage": usage}


def pairs():
    return [
        {"request": {"model": MODEL, "messages": CHAT[: t[0]], "tools": TOOLS}, "response": completion(*t)}
        for t in TURNS
    ]


def recording():
    head = {"format": "beam-ray call", "format_version": 1, "path": "/v1/chat/completions", "status": 200}
    return [head | {"time": START + at, "role": None, "run": None} | pair for at, pair in enumerate(pairs())]


def streamed_pairs():
    def events(response):
        chunks = [response | {"choices": [{"delta": response["choices"][0]["message"]}]}]
        return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]"

    return [{"request": {"body": json.dumps(p["request"])}, "response": events(p["response"])} for p in pairs()]


def anthropic_pairs():
    said = [
        CHAT[1],
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "weather", "input": ARGUMENTS}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]},
        {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
    ]
    tools = [{"name": "weather", "description": FUNCTION["description"], "input_schema": FUNCTION["parameters"]}]
    system = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}]
    for at, read, written, cached, reasoning in TURNS:
        usage = {"input_tokens": read - cached, "cache_read_input_tokens": cached, "output_tokens": written}
        usage["output_tokens_details"] = {"thinking_tokens": reasoning}
        request = {"model": MODEL, "system": system, "messages": said[: at - 1], "tools": tools}
        yield {"request": request, "response": said[at - 1] | {"stop_reason": "end_turn", "usage": usage}}


def responses_pairs():
    items = [
        CHAT[1],
        {"type": "function_call", "call_id": "c1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "c1", "output": RESULT},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
    ]
    for at, read, written, cached, reasoning in TURNS:
        usage = {"input_tokens": read, "output_tokens": written, "input_tokens_details": {"cached_tokens": cached}}
        usage["output_tokens_details"] = {"reasoning_tokens": reasoning}
        request = {
            "model": MODEL,
            "instructions": SYSTEM,
            "input": items[: at - 1],
            "tools": [FUNCTION | {"type": "function"}],
        }
        yield {"request": request, "response": {"id": f"resp{at}", "output": [items[at - 1]], "usage": usage}}


def langfuse():
    """Newest first, with the agent's sum of the usage. Each kind of token is counted apart."""
    spans = [{"id": "root", "traceId": "t", "type": "AGENT", "startTime": iso(0), "usageDetails": {"input": 3100}}]
    for at, read, written, cached, reasoning in TURNS:
        usage = {"input": read - cached, "input_cached_tokens": cached, "output": written - reasoning}
        usage |= {"output_reasoning_tokens": reasoning, "total": read + written}
        listed = [{"role": "tool", "content": tool} for tool in TOOLS]
        texts = {"input": json.dumps(CHAT[:at] + listed), "output": json.dumps(CHAT[at]), "usageDetails": usage}
        ids = {"id": f"g{at}", "traceId": "t", "parentObservationId": "root", "type": "GENERATION"}
        spans.insert(0, ids | {"startTime": iso(at), "model": MODEL} | texts)
    return [{"trace": {"id": "t", "input": CHAT[:2], "output": ANSWER}, "observations": spans}]


def langfuse_blobs():
    names = {"traceId": "trace_id", "parentObservationId": "parent_observation_id", "startTime": "start_time"}
    names |= {"model": "provided_model_name", "usageDetails": "usage_details"}
    return [{names.get(name, name): value for name, value in span.items()} for span in langfuse()[0]["observations"]]


def langsmith():
    """LangChain's own messages, in a chain that sums the tokens, around a second tracer of the same call."""
    classes = ["SystemMessage", "HumanMessage", "AIMessage", "ToolMessage", "AIMessageChunk"]
    fields = [{name: value for name, value in message.items() if name != "role"} for message in CHAT]
    fields[2] = {"content": "", "tool_calls": [{"name": "weather", "args": ARGUMENTS, "id": "c1", "type": "tool_call"}]}
    said = [
        {"lc": 1, "type": "constructor", "id": ["langchain", c], "kwargs": f}
        for c, f in zip(classes, fields, strict=True)
    ]
    runs = [{"id": "t", "trace_id": "t", "run_type": "chain", "prompt_tokens": 3100, "start_time": iso(0)}]
    for at, read, written, cached, reasoning in TURNS:
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        usage |= {"input_token_details": {"cache_read": cached}, "output_token_details": {"reasoning": reasoning}}
        made = said[at] | {"kwargs": fields[at] | {"usage_metadata": usage}}
        run = {"id": f"l{at}", "trace_id": "t", "parent_run_id": "t", "run_type": "llm", "start_time": iso(at)}
        run |= {"inputs": {"messages": [said[:at]]}, "outputs": {"generations": [[{"text": "", "message": made}]]}}
        runs.append(run | {"extra": {"invocation_params": {"model": MODEL, "tools": TOOLS}}})
    return runs


def langsmith_nested():
    root, *runs = langsmith()
    inner = [
        run | {"id": f"in{run['id']}", "parent_run_id": run["id"], "inputs": p["request"], "outputs": p["response"]}
        for run, p in zip(runs, pairs(), strict=True)
    ]
    return [root | {"child_runs": [run | {"child_runs": [child]} for run, child in zip(runs, inner, strict=True)]}]


def langsmith_uploads():
    runs = langsmith()
    patches = [
        {"id": r["id"], "trace_id": "t", "dotted_order": f"1Zt.2Z{r['id']}", "outputs": r["outputs"]} for r in runs[1:]
    ]
    return [{"patch": patches}, {"post": [run | {"outputs": {}} for run in runs]}]


def _usage_attributes(read, written, cached, reasoning):
    counts = {"input_tokens": read, "output_tokens": written, "cache_read.input_tokens": cached}
    counts["reasoning.output_tokens"] = reasoning
    return {f"gen_ai.usage.{name}": n for name, n in counts.items()} | {"gen_ai.request.model": MODEL}


def otlp():
    def span(id, at, attributes):
        typed = [
            {"key": k, "value": {"intValue" if isinstance(v, int) else "stringValue": str(v)}}
            for k, v in attributes.items()
        ]
        ids = {"traceId": "ab", "spanId": id, "parentSpanId": "root" * (id != "root")}
        return ids | {"startTimeUnixNano": f"{START + at}000000000", "attributes": typed}

    parts = [
        {"type": "text", "content": SYSTEM},
        {"type": "text", "content": QUESTION},
        {"type": "tool_call", "id": "c1", "name": "weather", "arguments": ARGUMENTS},
        {"type": "tool_call_response", "id": "c1", "response": RESULT},
        {"type": "text", "content": ANSWER},
    ]
    said = [{"role": message["role"], "parts": [part]} for message, part in zip(CHAT, parts, strict=True)]
    spans = []
    for at, *usage in TURNS:
        texts = {"system_instructions": parts[:1], "input.messages": said[1:at], "output.messages": [said[at]]}
        texts["tool.definitions"] = [FUNCTION | {"type": "function"}]
        attributes = {f"gen_ai.{name}": json.dumps(value) for name, value in texts.items()} | _usage_attributes(*usage)
        spans.append(span(f"s{at}", at, attributes | {"gen_ai.operation.name": "chat"}))
    spans.append(span("root", 0, {"gen_ai.operation.name": "invoke_agent"} | _usage_attributes(3100, 60, 0, 0)))
    return [{"resourceSpans": [{"resource": {}, "scopeSpans": [{"scope": {}, "spans": spans}]}]}]


def otel_numbered():
    """As Python's SDK prints spans, with a trace id that no 64-bit integer holds."""

    def numbered(prefix, messages):
        for at, message in enumerate(messages):
            yield from ((f"{prefix}.{at}.{k}", v) for k, v in message.items() if isinstance(v, str))
            if "tool_calls" in message:
                yield from (
                    (f"{prefix}.{at}.tool_calls.0.{k}", v) for k, v in (CALL["function"] | {"id": "c1"}).items()
                )

    for at, *usage in TURNS:
        attributes = dict([*numbered("gen_ai.prompt", CHAT[:at]), *numbered("gen_ai.completion", [CHAT[at]])])
        attributes |= {"llm.request.functions.0.name": "weather"} | _usage_attributes(*usage)
        yield {"context": {"trace_id": 2**100, "span_id": at}, "start_time": iso(at), "attributes": attributes}


def otel_events():
    for at, *usage in TURNS:
        events = [{"name": f"gen_ai.{message['role']}.message", "attributes": message} for message in CHAT[:at]]
        events.append({"name": "gen_ai.choice", "attributes": {"message": json.dumps(CHAT[at])}})
        attributes = _usage_attributes(*usage) | {"gen_ai.tool.definitions": json.dumps(TOOLS)}
        yield {"traceId": "ab", "spanId": f"s{at}", "startTime": iso(at), "attributes": attributes, "events": events}


def conversation():
    return [{"model": MODEL, "tools": TOOLS, "messages": CHAT}]


METERED = [
    *(pairs, recording, streamed_pairs, anthropic_pairs, responses_pairs, langfuse, langfuse_blobs),
    *(langsmith, langsmith_nested, langsmith_uploads, otlp, otel_numbered, otel_events),
]


def write(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path
