"""Every format gives the same calls, however its file was saved."""

import gzip
import json
import tracemalloc

import pytest

from beam_ray import InputError
from beam_ray.logs import Log
from tests.logs import samples
from tests.logs.samples import write


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


LAYOUTS = {
    "lines": lambda records: lines(records).encode(),
    "gzip": lambda records: gzip.compress(lines(records).encode()),
    "windows": lambda records: ("\n" + lines(records)).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "array": lambda records: json.dumps(records).encode(),
    "powershell": lambda records: json.dumps(records, indent=4, ensure_ascii=False).encode("utf-16"),
    "envelope": lambda records: gzip.compress(json.dumps({"data": records, "meta": {}}, indent=1).encode("utf-8-sig")),
    "printed": lambda records: "\n".join(json.dumps(record, indent=2) for record in records).encode(),
}


def gist(message):
    calls = [
        (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"])) for c in message.get("tool_calls", ())
    ]
    return message["role"], message.get("content") or None, message.get("tool_call_id"), calls


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("sample", [*samples.METERED, samples.conversation], ids=lambda sample: sample.__name__)
def test_each_format_in_each_layout(sample, layout, tmp_path):
    (tmp_path / "log").write_bytes(LAYOUTS[layout](list(sample())))
    calls = list(log := Log([tmp_path / "log"]))

    assert not log.notes
    assert len({call.run for call in calls}) == 1
    for call, (at, read, written, cached, reasoning) in zip(calls, samples.TURNS, strict=True):
        reply = {"role": "assistant", "content": call.reply.text, "tool_calls": call.reply.tool_calls}
        assert list(map(gist, [*call.request.messages, reply])) == list(map(gist, samples.CHAT[: at + 1]))
        assert [tool["function"]["name"] for tool in call.request.tools] == ["weather"]
        assert call.model == samples.MODEL
        assert call.reply.estimated == (sample is samples.conversation)
        assert call.reply.estimated or call.reply.usage[:5] == (read, written, cached, 0, reasoning)


def test_a_folder_of_exports_that_overlap_counts_each_span_once(tmp_path):
    (tmp_path / "day 2").mkdir()
    write(tmp_path / "a.jsonl", samples.langfuse_blobs()[:2])
    write(tmp_path / "day 2" / "b.JSON", samples.langfuse())
    write(tmp_path / "traces.jsonl", [{"id": "t", "input": samples.CHAT[:2], "output": samples.ANSWER}])
    (tmp_path / "README.md").write_text("Exports")
    assert len(list(Log([tmp_path, tmp_path / "a.jsonl"]))) == 2


def test_of_two_tracers_the_one_with_the_usage_counts(tmp_path):
    root, outer, _ = samples.langsmith()
    inner = outer | {"id": "inner", "parent_run_id": outer["id"], "outputs": {}}
    (call,) = Log([write(tmp_path / "log", [inner, outer, root])])
    assert call.reply.prompt_tokens == 1500


def test_an_agents_span_counts_where_none_of_its_calls_was_traced(tmp_path):
    agent = samples.otlp()[0]["resourceSpans"][0]["scopeSpans"][0]["spans"][-1]
    assert [call.reply.prompt_tokens for call in Log([write(tmp_path / "log", [agent])])] == [3100]


def test_counts_that_a_table_turned_into_floats_or_text(tmp_path):
    for number in float, str:
        pair = json.loads(json.dumps(samples.pairs()[1]), parse_int=number)
        assert [call.reply.usage[:3] for call in Log([write(tmp_path / "log", [pair])])] == [(1600, 20, 1024)]


def test_speakers_are_known_by_their_usual_names_and_others_are_kept_with_a_note(tmp_path):
    turns = [{"from": who, "value": "Hi"} for who in ("Human ", "gpt", "narrator", "BOT")]
    calls = list(log := Log([write(tmp_path / "log", [{"conversations": turns}])]))
    assert [message["role"] for message in calls[1].request.messages] == ["user", "assistant", "narrator"]
    assert "neither user nor assistant" in log.notes[0]


def test_errors_are_told_from_calls(tmp_path):
    refused = samples.recording()[0] | {"status": 429, "response": {"error": {"message": "slow down"}}}
    crashed = samples.langsmith()[1] | {"outputs": None, "error": "Timeout"}
    calls = Log([write(tmp_path / "log", [refused, *samples.recording(), crashed])])
    assert [call.failed for call in calls] == [True, False, False, True]


def test_interleaved_conversations_and_pipelines_are_joined_into_their_runs(tmp_path):
    def pair(system, *texts):
        turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
        request = {"messages": [{"role": "system", "content": system}, *turns[:-1]]}
        return {"request": request, "response": {"choices": [{"message": turns[-1]}]}}

    task, other = "Write about the harbour's history.", "Write about the railway's future."
    rows = [
        ("a", pair("Chat.", "Hi", "Hello!")),
        ("b", pair("Chat.", "Hi", "Good day!")),
        ("c", pair("Write.", task, "A draft")),
        ("d", pair("Write.", other, "A draft")),
        ("a", pair("Chat.", "Hi", "Hello!", "Bye", "Bye!")),
        ("c", pair("Judge.", f"{task}\n\nA draft", "Again")),
        ("c", pair("Write.", f"{task}\n\nAgain", "A better one")),
        ("c", pair("Judge.", f"{task}\n\nAgain\n\nA better one", "Good")),
        ("e", pair("Write.", task, "A draft")),
        ("f", {"request": {"input": "Hi"}, "response": {"id": "resp_1", "output": []}}),
        (
            "f",
            {
                "request": {"input": "More", "previous_response_id": "resp_1"},
                "response": {"id": "resp_2", "output": []},
            },
        ),
    ]
    found = [call.run for call in Log([write(tmp_path / "log", [row for _, row in rows])])]
    assert [found.index(run) for run in found] == [[run for run, _ in rows].index(run) for run, _ in rows]


@pytest.mark.parametrize(
    ("damage", "note"),
    [
        (lambda data: data + data[:50], "not valid JSON (1, the first at"),
        (lambda data: data[:45] + b"\n" + data, "line 1"),
        (lambda data: data[-50:] + data, "line 1"),
        (lambda data: data + '{"request": "Zürich"}'.encode("cp1252"), "not UTF-8"),
        (lambda data: data + b'{"level": "info"}\n', "no model call"),
        (lambda data: gzip.compress(data) + gzip.compress(data)[:20], "cut end"),
        (lambda data: b"[\n" + data.replace(b"\n", b",\n") + data[:50], "cut end"),
    ],
)
def test_what_is_damaged_is_left_out_with_a_note(damage, note, tmp_path):
    (tmp_path / "log").write_bytes(damage(LAYOUTS["lines"](samples.pairs())))
    assert len(list(log := Log([tmp_path / "log"]))) == 2
    assert note in "".join(log.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "found no model call"),
        (b'{"input": "2+2", "output": "4"}\n', "found no model call"),
        (b"time,model\n1,gpt\n", "not JSON or JSONL"),
        (b"\x1f\x8bnot gzip", "cannot read"),
        (b'{"format": "beam-ray call", "format_version": 2}\n', "Upgrade beam-ray"),
        (b"[" * 100_000, "not JSON or JSONL"),
    ],
    ids=range(6),
)
def test_what_is_no_log_is_refused(content, message, tmp_path):
    (tmp_path / "log").write_bytes(content)
    with pytest.raises(InputError, match=message):
        list(Log([tmp_path / "log"]))


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"data": rows}], ids=["array", "envelope"])
def test_a_document_on_one_line_is_streamed(wrap, tmp_path, monkeypatch):
    monkeypatch.setattr("beam_ray.logs.files.LINE_LIMIT", 2**16)
    span = samples.langfuse_blobs()[0] | {"input": "long " * 4000}
    (tmp_path / "log").write_text(json.dumps(wrap([span | {"id": n, "trace_id": n} for n in range(1, 401)])))
    tracemalloc.start()
    count = sum(1 for _ in Log([tmp_path / "log"]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 400
    assert peak < (tmp_path / "log").stat().st_size / 5
