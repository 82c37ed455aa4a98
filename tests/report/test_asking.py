"""run --task, and what the terminal shows meanwhile."""

import contextlib
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.endpoint import error, prompt_of

RUN = "run", "team.yaml", "--runtime", "local"


@pytest.fixture(autouse=True)
def team(tmp_path, monkeypatch, endpoint):
    monkeypatch.chdir(tmp_path)
    agents = [{"name": "writer", "llm": "w", "user_prompt_template": "{task} In {tongue}."}, {"name": "editor"}]
    team = {"llm": endpoint.llm("e"), "agents": agents, "topology": "chain", "decision_method": "direct"}
    Path("team.yaml").write_text(yaml.safe_dump(team))
    Path("tasks.csv").write_text("task,tongue\nHello,Dutch\n")
    endpoint.respond = lambda body: "a \x1b[2Jdraft" if body["model"] == "w" else "[bold]final"


def test_one_question_prints_the_answer_alone_and_stores_nothing(beam_ray, endpoint, runtime):
    result = beam_ray(
        "run", "team.yaml", "--runtime", runtime, "--task", "-", "--field", "tongue=a=b", stdin="Why {x}?"
    )

    assert (result.status, result.out) == (0, "[bold]final\n")
    assert f"2 calls, {endpoint.tokens} tokens" in result.err
    assert "Why {x}? In a=b." in prompt_of(endpoint.requests[0])
    assert sorted(path.name for path in Path().iterdir()) == ["tasks.csv", "team.yaml"]


def test_trace_shows_who_said_what(beam_ray):
    lines = beam_ray(*RUN, "--task", "Hello", "--field", "tongue=Dutch", "--trace").out.splitlines()
    assert [line.partition(" (")[0] for line in lines if line] == [
        "writer read only the task",
        r"    a \x1b[2Jdraft",
        "editor read writer",
        "    [bold]final",
        "The team's answer:",
        "[bold]final",
    ]


def test_a_failed_answer_still_shows_its_trace(beam_ray, endpoint):
    endpoint.respond = lambda body: "a draft" if body["model"] == "w" else error(400, "prompt is too long")
    result = beam_ray(*RUN, "--task", "Hello", "--field", "tongue=Dutch", "--trace")
    assert result.status == 1 and "editor: the prompt is too long" in result.err
    assert "a draft" in result.out and "No reply from: editor" in result.out


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ((), 2, "either --data"),
        (("--task", "x", "--data", "tasks.csv"), 2, "either --data"),
        (("--data", "tasks.csv", "--trace"), 2, "with --task"),
        (("--task", "x", "--out", "a.jsonl"), 2, "is printed"),
        (("--task", " "), 2, "empty"),
        (("--task", "x"), 2, "--field NAME=VALUE"),
        (("--task", "x", "--field", "tongue"), 2, "not NAME=VALUE"),
        (("--task", "x", "--field", "tongue=y", "--budget-tokens", "5"), 1, "does not cover"),
        (("--task", "x", "--field", "tongue=y", "--dry-run"), 0, "up to 2 calls"),
    ],
)
def test_these_call_no_model(beam_ray, endpoint, arguments, status, words):
    result = beam_ray(*RUN, *arguments)
    assert result.status == status and words in result.out + result.err
    assert not endpoint.requests


def test_progress_is_plain_lines_when_piped(beam_ray):
    result = beam_ray(*RUN, "--data", "tasks.csv")
    assert result.err.startswith("0 of 1 rows: 0%, 0 tokens\n") and "\x1b" not in result.err
    assert result.out.startswith("Answered 1 of 1 rows in answers.jsonl")


def test_progress_is_a_bar_on_a_terminal():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "beam_ray.cli", *RUN, "--data", "tasks.csv"]
    environment = {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment, text=True) as process:
        os.close(terminal)
        drawn = b""
        with os.fdopen(screen, "rb", buffering=0) as reader, contextlib.suppress(OSError):  # Linux's end of file
            while chunk := reader.read(4096):
                drawn += chunk
        out = process.stdout.read()

    assert process.returncode == 0 and out.startswith("Answered") and "\x1b" not in out
    assert "of 1 rows" in drawn.decode() and "━" in drawn.decode()
    assert drawn.rfind(b"\x1b[?25h") > drawn.rfind(b"\x1b[?25l")  # the cursor is given back
