import asyncio
import csv
import math
import random
import re
import resource
import signal
import time
from collections import Counter
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import beam_ray
from beam_ray import InputError
from beam_ray.models import retried
from tests.commands.conftest import adder
from tests.endpoint import Endpoint, error, prompt_of

RUN = ("run", "team.yaml", "--data", "data.jsonl", "--out", "out")
LOCALLY = (*RUN, "--runtime", "local")


def run(project, **options):
    return beam_ray.run(project.team, project.data, options.pop("out", project.out), runtime="local", **options)


def heed_ctrl_c():
    """A shell's background job ignores it, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_rows_come_out_in_order_whatever_the_latencies(project):
    async def respond(body):
        await asyncio.sleep(random.random() / 100)
        return adder(body)

    project.endpoint.respond = respond
    summary, rows = run(project), project.rows()
    assert [row["task"] for row in rows] == [f"What is {n} + 10?" for n in range(100)]
    assert all(row["score"] == (row["prediction"] == str(n + 10)) for n, row in enumerate(rows))
    assert summary.paid.tokens == sum(row["tokens"] for row in rows) == project.endpoint.tokens


def test_a_row_whose_own_call_is_refused_scores_0_and_is_tried_again(project):
    project.endpoint.respond = lambda body: (
        error(400, "\x1b[2Jdown") if body["model"] == "poor" and "7 +" in prompt_of(body) else adder(body)
    )
    done = project.cli(*LOCALLY)
    failed = [row for row in project.rows() if row["error"]]
    assert (done.returncode, len(failed), failed[0]["output"], failed[0]["score"]) == (3, 10, None, 0)
    assert failed[0]["error"].startswith("poor: ")
    assert "10 rows failed (poor: 10)" in done.stdout
    assert "\x1b" not in done.stdout

    project.endpoint.respond = adder
    assert project.cli(*LOCALLY).returncode == 0
    assert project.endpoint.calls == 300


def test_a_row_that_meets_an_outage_has_no_score(project, monkeypatch):
    monkeypatch.setattr(retried, "ATTEMPTS", 2)
    project.endpoint.respond = lambda body: error(503, "down") if "is 7 +" in prompt_of(body) else adder(body)
    summary = run(project)
    assert (summary.failed, summary.scored, project.rows()[7]["score"]) == (1, 99, None)


def test_a_cut_reply_is_used_and_flagged(project):
    project.endpoint.respond = lambda body: project.endpoint.completion(
        body, adder(body), "length" if body["model"] == "good" else "stop"
    )
    assert run(project).cut == {"good": 100}
    assert project.rows()[0]["warnings"] == ["good: cut at max_tokens"]


def test_a_budget_buys_whole_rows_and_holds_across_a_resume(project):
    summary = run(project, budget_tokens=10_000)
    assert 9000 < project.endpoint.tokens <= 10_000
    assert summary.rows - summary.over_budget >= 9000 // project.rows()[0]["tokens"] - 1
    assert run(project, budget_tokens=10_000).over_budget == summary.over_budget
    assert run(project, budget_tokens=100_000).failed == 0
    assert project.endpoint.calls == 300


@pytest.mark.parametrize("change", ["prompt", "temperature", "model", "endpoint", "data"])
def test_a_change_never_gets_stale_replies_nor_destroys_the_old_answers(project, change):
    agent = {"name": "a", "llm": "good", "system_prompt": "Add."}
    project.write_team(agents=[agent], decision_method="direct")
    project.write_data(5)
    run(project)
    old = project.out.read_text()
    project.endpoint.respond = lambda body: "fresh"
    with Endpoint(project.endpoint.respond) as other:
        agent |= {"prompt": {"system_prompt": "Sum."}, "model": {"llm": "poor"}}.get(change, {})
        project.write_team(
            agents=[agent], decision_method="direct", llm={"temperature": 0.1} if change == "temperature" else {}
        )
        project.data.write_text(project.data.read_text().replace("What", "How much" if change == "data" else "What"))
        summary = run(project, base_url=other.url if change == "endpoint" else None)
    assert {row["output"] for row in project.rows()} == {"fresh"}
    assert (summary.previous / "out").read_text() == old


def test_edited_answers_are_kept_and_untouched_ones_do_not_pile_up(project):
    project.write_data(3)
    run(project)
    assert run(project).previous is None
    project.out.write_text(edited := project.out.read_text().replace("Adding", "Summing").replace("answer", "sum"))
    assert (run(project).previous / "out").read_text() == edited != project.out.read_text()
    assert run(project).previous is None


def test_answers_keep_the_other_columns_of_their_rows(project):
    odd = {"day": date(2026, 1, 2), "gap": math.nan, "tags": ["x", math.nan], "n": np.int64(-3), "=sum": "@me"}
    project.data = [
        {"id": 7, "question": "1 + 2", "answer": 3, "gold": "three", "score": "theirs", "input_score": "too"},
        {"id": "008", "question": "2 + 2", **odd},
    ]
    project.endpoint.respond = lambda body: "3"
    run(project)
    first, second = project.rows()
    assert (first["task"], first["score"]) == ("1 + 2", 1)
    kept = {"id": 7, "answer": 3, "gold": "three", "input_input_score": "theirs", "input_score": "too"}
    assert dict(list(first.items())[8:]) == kept
    assert dict(list(second.items())[8:]) == {"id": "008", **odd, "day": "2026-01-02", "gap": None, "tags": ["x", None]}
    for name, dialect in ("out.csv", "excel"), ("out.tsv", "excel-tab"):
        run(project, out=project.folder / name)
        with (project.folder / name).open(encoding="utf-8-sig", newline="") as file:
            header, first, second = (row[8:] for row in csv.reader(file, dialect))
        assert header == [*kept, "day", "gap", "tags", "n", "'=sum"]
        assert first == ["7", "3", "three", "theirs", "too", "", "", "", "", ""]
        assert second == ["008", "", "", "", "", "2026-01-02", "", '["x", null]', "-3", "'@me"]


def test_out_never_overwrites_what_it_did_not_write(project):
    (notes := project.folder / "notes.txt").write_text("mine")
    (link := project.folder / "link").symlink_to(project.data)
    for out in (project.data, project.team, link, notes, project.folder):
        with pytest.raises(InputError, match="--out"):
            run(project, out=out)
    (project.folder / "team.json").write_text("{}")
    with pytest.raises(InputError, match="--out"):
        beam_ray.optimize(project.team, project.data, project.folder, budget_tokens=9999, runtime="local")
    assert (notes.read_text(), project.endpoint.requests) == ("mine", [])


def test_two_processes_on_one_folder(project):
    project.endpoint.latency = 60
    first = project.start(*LOCALLY)
    wait_until(lambda: project.endpoint.requests)
    with pytest.raises(InputError, match="another process"):
        run(project)
    first.terminate()
    assert first.wait() == 128 + signal.SIGTERM


def test_text_stays_text_in_csv_and_json_lines(project):
    project.write_data(1)
    project.endpoint.respond = lambda body: '=HYPERLINK("x")\u2028-5'
    run(project)
    run(project, out=project.folder / "out.csv")
    (row,) = csv.DictReader((project.folder / "out.csv").open(encoding="utf-8-sig", newline=""))
    assert project.rows()[0]["output"] == '=HYPERLINK("x")\u2028-5'
    assert (row["output"], row["prediction"]) == ('\'=HYPERLINK("x")\u2028-5', "-5")


def test_killed_at_random_moments_it_gives_every_row_once_and_pays_again_only_for_calls_in_flight(project):
    dice, endpoint, budget = random.Random(0), project.endpoint, ("--budget-tokens", 150_000)
    project.write_data(400)
    endpoint.latency, kills = 0.01, [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]
    for kill in kills:
        process = project.start(*LOCALLY, *budget, preexec_fn=heed_ctrl_c)
        moment = endpoint.calls + dice.randrange(1, 150)
        wait_until(lambda: endpoint.calls >= moment)  # noqa: B023
        process.send_signal(kill)
        assert "Traceback" not in process.communicate()[1]
        assert not project.out.exists()
    done = project.cli(*LOCALLY, *budget)

    assert done.returncode == 0
    assert [row["task"] for row in project.rows() if row["output"]] == [f"What is {n} + 10?" for n in range(400)]
    assert 1200 <= endpoint.calls <= 1200 + 8 * len(kills)
    assert endpoint.tokens <= int(re.search(r"have spent ([\d,]+)", done.stdout)[1].replace(",", ""))


def test_a_full_disk_stops_the_run_and_loses_only_calls_in_flight(project):
    project.write_data(400)
    full = project.cli(*LOCALLY, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)))
    assert (full.returncode, "cannot save replies" in full.stderr, "Traceback" in full.stderr) == (1, True, False)
    assert project.cli(*LOCALLY).returncode == 0
    assert 1200 <= project.endpoint.calls <= 1208


def environments_with(marker):
    """Of the processes that inherited this variable from us, by command line."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            variables = (process / "environ").read_bytes().decode(errors="replace").split("\0")
            if f"BEAM_RAY_TEST={marker}" in variables:
                found[process.name, (process / "cmdline").read_text()] = dict(v.partition("=")[::2] for v in variables)
        except OSError:
            continue
    return found


@pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="it reads /proc")
@pytest.mark.parametrize("kill", [signal.SIGINT, signal.SIGKILL])
def test_embedded_ray_is_private_and_ends_with_the_command(project, kill):
    home, marker = project.folder / "home", project.folder.name + str(time.time())
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # so that even a broken head would ask nobody
    project.write_team(agents=[{"name": "a", "llm": "good"}], decision_method="direct")
    project.endpoint.latency = 60
    inherited = {"BEAM_RAY_TEST": marker, "HOME": str(home), "SPT_NOENV": "1", "RAY_AUTH_MODE": "disabled"}
    process = project.start(*RUN, env=inherited, preexec_fn=heed_ctrl_c)
    wait_until(lambda: project.endpoint.requests)

    running = environments_with(marker)
    ((command, head),) = [
        (command, env) for (_, command), env in running.items() if "gcs_server" in command.split("\0")[0]
    ]
    assert head["HOME"] != str(home)
    assert (Path(head["HOME"]) / "ray_bootstrap_config.yaml").exists()
    assert (head["RAY_USAGE_STATS_ENABLED"], head["RAY_AUTH_MODE"], bool(head["RAY_AUTH_TOKEN"])) == (
        "0",
        "token",
        True,
    )
    assert "127.0.0.1" in command
    assert Counter(env["HOME"] for (_, command), env in running.items() if command.startswith("ray::AgentActor")) == {
        str(home): 1
    }

    process.send_signal(kill)
    assert "Traceback" not in process.communicate()[1]
    wait_until(lambda: not environments_with(marker), 30)
