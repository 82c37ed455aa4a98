"""Verdicts that would be wrong, and money that would be wasted, under the default settings."""

import itertools
import json
import re
import subprocess
import sys

import pytest

import beam_ray
from beam_ray import BeamRayError, Reply
from beam_ray.cli.compare import summary_of
from tests.endpoint import error, prompt_of

SAMPLES = itertools.count()


def number_in(body):
    return int(re.search(r"What is (\d+)", prompt_of(body))[1])


def right(body):
    return f"{'Working. ' * 20}The answer is {number_in(body) + 10}"


def voters(project, *models, name="team.yaml", **settings):
    agents = [{"name": f"a{n}", "llm": llm} for n, llm in enumerate(models)]
    defaults = {"agents": agents, "topology": "debate", "decision_method": "majority"}
    return project.write_team(name, llm={"max_concurrency": 64}, **defaults | settings)


def write_rows(project, rows):
    project.data.write_text("".join(json.dumps(row) + "\n" for row in rows))


def optimize(project, **options):
    options = {"budget_tokens": 20_000_000, "runtime": "local"} | options
    return beam_ray.optimize(project.team, project.data, project.out, **options)


def compare(project, a, b, **options):
    sides = (voters(project, llm, name=f"{side}.yaml") for side, llm in (("a", a), ("b", b)))
    return beam_ray.compare(*sides, project.data, runtime="local", **options)


def speakers(report):
    return {call.partition("@")[0] for call in report["plans"]["after"]["heard"]}


# Failures


@pytest.mark.parametrize("failure", ["refused", "too long", "cut"])
def test_compare_counts_a_sides_own_failures_against_it(project, failure):
    def respond(body):
        if body["model"] == "sound" or number_in(body) % 10 >= 3:
            return right(body)
        if failure == "too long":
            return error(400, "This model's maximum context length is 8 tokens.", "context_length_exceeded")
        ending = ("length", {}) if failure == "cut" else ("stop", {"refusal": "I cannot."})
        return project.endpoint.completion(body, None, ending[0], **ending[1])

    project.endpoint.respond = respond
    result = compare(project, "sound", "failing")
    assert (result["verdict"], result["cases"], result["scores"]) == ("worse", 100, {"a": 100, "b": 70})
    with pytest.raises(BeamRayError, match=r"could not answer in \d+ of .*Mend that"):
        compare(project, "failing", "sound")


def test_a_plan_that_fails_a_few_rows_is_not_adopted_under_a_tighter_limit(project):
    def respond(body):
        is_cut_off = body["model"] == "writer" and "wrote" not in prompt_of(body) and number_in(body) % 25 == 0
        return error(400, "I need the notes.") if is_cut_off else right(body)

    project.endpoint.respond = respond
    voters(project, "notes", "writer", topology="chain", decision_method="direct", keep_decision=True)
    project.write_data(300)
    report = optimize(project, max_loss=2)
    assert (report["verdict"], report["closest"]["score"]) == ("kept_original", 96)


@pytest.mark.parametrize("text", [None, "Let me see"], ids=["nothing came", "no answer came"])
def test_a_baseline_that_runs_out_of_tokens_gives_no_verdict_but_the_cure(project, text):
    def respond(body):
        return project.endpoint.completion(body, text, "length") if number_in(body) % 10 < 3 else right(body)

    project.endpoint.respond = respond
    voters(project, "x", "y")
    with pytest.raises(BeamRayError, match=r"nothing sound to compare with.*max_tokens"):
        optimize(project)
    assert not (project.out / "team.json").exists()


def test_a_cut_baseline_is_noticed_among_more_cases_than_are_kept_whole(project, monkeypatch):
    def respond(body):
        return project.endpoint.completion(body, "Let me see", "length") if number_in(body) % 10 < 3 else right(body)

    monkeypatch.setattr("beam_ray.evaluation.evaluator.KEPT_TRACES", 10)
    project.endpoint.respond = respond
    with pytest.raises(BeamRayError, match=r"could not answer in 30 of 100.*max_tokens"):
        compare(project, "x", "y")


def refusing_once(project):
    """One row in twelve is refused, and would be answered if it were asked again."""
    refused = set()

    def respond(body):
        if body["model"] == "x" and number_in(body) % 12 == 0 and number_in(body) not in refused:
            refused.add(number_in(body))
            return project.endpoint.completion(body, None, refusal="I cannot.")
        return right(body)

    project.endpoint.respond = respond


def test_a_team_is_no_better_than_itself_for_a_second_try_at_its_failures(project):
    refusing_once(project)
    result = compare(project, "x", "x")
    assert (result["verdict"], result["scores"], project.endpoint.calls) == ("as_good", {"a": 91, "b": 91}, 100)


def test_a_failed_call_fails_for_every_plan_that_shares_it(project):
    refusing_once(project)
    voters(project, {"model_name": "x", "temperature": 0}, {"model_name": "y", "temperature": 0})
    text = project.team.read_text().replace("name: a0", "keep: true\n  name: a0")
    project.team.write_text(text)
    report = optimize(project)
    assert (speakers(report), report["original"]["score"], report["lean"]["score"]) == ({"a0"}, 91, 91)
    assert project.endpoint.calls == 200


def look_up(state):
    return Reply("KEY=10 " + "and so on " * 30, 10, 90)


CRASHES = []


def add_up(state):
    if "KEY" not in state["context"]:
        CRASHES.append(state["task"])
    return Reply(str(int(state["task"].split()[2]) + int(re.search(r"KEY=(\d+)", state["context"])[1])), 10, 10)


def test_a_cut_that_crashes_a_function_is_ruled_out_at_once_and_is_not_the_users_fault(project):
    CRASHES.clear()
    agents = [{"name": name, "execute_fn": f"{__name__}:{name}"} for name in ("look_up", "add_up")]
    project.write_team(agents=agents, topology="chain", decision_method="direct")
    report = optimize(project)
    assert (report["reason"], report["failures"], report["first_error"]) == ("worse", {}, None)
    assert "crashes" in report["ruled_out"][0]["cause"]
    assert 0 < len(CRASHES) <= 8


@pytest.mark.parametrize("strategy", ["auto", "prune", "dropout", "bayesian"])
def test_a_kept_edge_stays(project, strategy):
    project.endpoint.respond = right
    edges = [{"from": "a0", "to": "a2", "keep": True}, {"from": "a1", "to": "a2"}]
    voters(project, "x", "y", "z", edges=edges, decision_method="direct")
    assert optimize(project, strategy=strategy)["plans"]["after"]["calls"] == {"a0@1": [], "a2@1": ["a0@1"]}
    assert beam_ray.AgentGraph.load(project.out / "team.json").config.edges[0].keep


# Dollars


def priced(model, price):
    return {"model_name": model, "price": {"input": price, "output": price}}


def test_dollars_are_minimised_where_prices_are_known_and_payback_is_in_dollars(project):
    project.endpoint.respond = lambda body: "Hm. " * 100 * (body["model"] == "wordy") + right(body)
    voters(project, priced("brief", 10), priced("wordy", 1))
    report = optimize(project)
    saving = report["original"]["usd"] - report["lean"]["usd"]
    assert (speakers(report), report["settings"]["minimize"]) == ({"a1"}, "cost")
    assert report["cost_share"] == pytest.approx(report["lean"]["usd"] / report["original"]["usd"], abs=1e-3)
    assert report["payback_answers"] == pytest.approx(report["spent_usd"] / saving, abs=1)


def test_a_plan_that_saves_tokens_and_costs_more_is_never_adopted(project):
    """The dear model thinks at length when it has no notes, though not at the length of the notes."""

    def respond(body):
        if body["model"] == "notes":
            return "NOTE " * 300
        return "Hm. " * 100 * ("NOTE" not in prompt_of(body)) + right(body)

    project.endpoint.respond = respond
    dear = {"model_name": "dear", "price": {"input": 0.1, "output": 50}}
    voters(project, priced("notes", 0.1), dear, topology="chain", decision_method="direct", keep_decision=True)
    assert optimize(project, minimize="tokens")["verdict"] == "kept_original"


def test_compare_gives_each_sides_dollars(project):
    project.endpoint.respond = right
    result = compare(project, priced("m", 1), priced("n", 3))
    assert result["usd"] == pytest.approx(
        {"a": result["tokens"]["a"] / 1e6, "b": 3 * result["tokens"]["b"] / 1e6}, 1e-3
    )


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("wordy", ["a", "b"])
def test_compare_divides_its_budget_by_what_each_side_costs(project, wordy, labelled):
    project.endpoint.respond = lambda body: "Hm. " * 800 * (body["model"] == wordy) + right(body)
    project.write_data(100, labelled=labelled)
    needed = compare(project, "a", "b")["spent_tokens"]
    assert compare(project, "a", "b", budget_tokens=int(1.2 * needed))["cases"] == 100
    half = compare(project, "a", "b", budget_tokens=needed // 2)
    assert 38 <= half["cases"] < 50 and half["spent_tokens"] <= needed // 2
    assert f"Only {half['cases']} of 100 cases" in str(summary_of(half))


@pytest.mark.parametrize("labelled", [True, False])
def test_a_dear_judge_is_planned_for(project, labelled):
    def respond(body):
        if body["model"] == "judge":
            return "Hm. " * 1500 + ("Grade: 10" if labelled else "Winner: tie")
        return f"{next(SAMPLES):06} {right(body)}"

    project.endpoint.respond = respond
    judged = {"scorer": "judge", "judge": {"llm": {"model_name": "judge", "max_tokens": 1600}}}
    a, b = (voters(project, m, "z", name=f"{m}.yaml", decision_method="reference", **judged) for m in "ab")
    project.write_data(60, labelled=labelled)
    needed = beam_ray.compare(a, b, project.data, runtime="local")["spent_tokens"]
    assert 24 <= beam_ray.compare(a, b, project.data, runtime="local", budget_tokens=needed // 2)["cases"] <= 30
    report = beam_ray.optimize(a, project.data, project.out, runtime="local", budget_tokens=needed // 2, max_loss=30)
    assert report["cases"] < 45 and report["plans_tried"]


# Classes, form and who speaks


@pytest.mark.parametrize("labelled", [True, False])
def test_no_plan_is_adopted_that_loses_a_rare_class(project, labelled):
    """With labels, the team's false alarms make its accuracy no better than that of always saying "fine"."""

    def respond(body):
        is_told = "ALERT" in prompt_of(body) if body["model"] == "clerk" else number_in(body) % 20 < 1 + labelled
        return ("fraud" if is_told else "fine") if body["model"] == "clerk" else "ALERT " * is_told + "Looked. " * 50

    project.endpoint.respond = respond
    voters(project, "analyst", "clerk", topology="chain", decision_method="direct", scorer="exact", keep_decision=True)
    labels = [{"answer": "fine" if n % 20 else "fraud"} if labelled else {} for n in range(200)]
    write_rows(project, [{"task": f"What is {n} in the ledger of payments?"} | labels[n] for n in range(200)])
    report = optimize(project, max_loss=10)
    assert (report["reason"], report["cases"]) == ("loses_a_class", 200)
    assert {"label": "fraud", "cases": 10, "before": 100, "after": 0, "lost": True} in report["classes"]
    assert "'fraud'" in report["summary"][0]


@pytest.mark.parametrize("keep_decision", [None, False])
def test_outputs_that_are_all_json_stay_json(project, keep_decision):
    def respond(body):
        return json.dumps({"answer": number_in(body) + 10}) if body["model"] == "boss" else right(body)

    project.endpoint.respond = respond
    voters(project, "x", "x", "x", decision_method="reference", keep_decision=keep_decision)
    report = optimize(project)
    assert (report["verdict"], report["plans"]["after"]["decision"], report["plans"]["after"]["stop"]) == (
        "adopted",
        "reference",
        None,
    )
    assert "JSON" in report["ruled_out"][0]["cause"]


@pytest.mark.parametrize("decision", ["direct", "reference"])
@pytest.mark.parametrize("keep_decision", [None, False])
def test_an_inner_stage_gives_the_answer_only_if_the_user_allows_it(project, decision, keep_decision):
    def respond(body):
        return right(body) if body["model"] == "x" or "wrote" in prompt_of(body) else "There is nothing to polish."

    project.endpoint.respond = respond
    agents = [
        {"name": "solver", "llm": "x", "system_prompt": "Solve it, in rough notes."},
        {"name": "writer", "llm": "y", "system_prompt": "Write the reply to the customer."},
    ]
    project.write_team(agents=agents, topology="chain", decision_method=decision, keep_decision=keep_decision)
    report = optimize(project)
    after = report["plans"]["after"]
    assert (after["decision"] != "reference" and speakers(report) == {"solver"}) == (keep_decision is False)
    assert any("inner stages of a pipeline (solver)" in line for line in report["warnings"]) == (keep_decision is None)


def test_a_lock_on_the_final_agent_is_told_and_can_be_lifted(project):
    project.endpoint.respond = lambda body: json.dumps({"answer": number_in(body) + 10})
    boss = {"model_name": "boss", "options": {"response_format": {"type": "json_object"}}}
    voters(project, "x", "y", decision_method="reference", decision_llm=boss)
    assert "response_format" in optimize(project)["speaker_lock"]
    voters(project, "x", "y", decision_method="reference", decision_llm=boss, keep_decision=False)
    report = optimize(project)
    assert (report["speaker_lock"], report["plans"]["after"]["decision"]) == (None, "direct")


# Evidence, and what it is worth paying for


@pytest.mark.parametrize("labelled", [True, False])
def test_a_few_questions_under_many_ticket_numbers_are_a_few_cases(project, labelled):
    project.endpoint.respond = right
    voters(project, "x", "y")
    rows = [{"task": f"Ticket {1000 + n}: What is {n % 8} + 10?", "answer": n % 8 + 10} for n in range(200)]
    write_rows(project, rows if labelled else [{"task": row["task"]} for row in rows])
    report = optimize(project)
    assert (report["verdict"], report["cases"], report["data"]["duplicates"]) == ("kept_original", 8, 192)


def test_sampling_stops_when_it_can_change_nothing(project):
    project.endpoint.respond = lambda body: f"{next(SAMPLES):06} {right(body)}"  # never the same, and always right
    voters(project, "x", "y", "z", topology="full_connected", decision_method="reference", num_rounds=2)
    report = optimize(project)
    assert report["verdict"] == "adopted"
    assert report["spent_tokens"] <= 4 * 100 * report["original"]["tokens"]


def test_a_budget_that_ends_before_any_reference_gives_no_verdict(project):
    team, rows = project.team, project.write_data(20, labelled=False)
    assert optimize(project, budget_tokens=50, max_loss=100)["reason"] == "budget"
    with pytest.raises(BeamRayError, match="the budget ran out"):
        beam_ray.compare(team, team, rows, budget_tokens=50, runtime="local")


def test_nothing_is_spent_where_no_cheaper_plan_is_allowed(project):
    voters(project, "x")
    done = project.cli("optimize", "team.yaml", "--data", "data.jsonl", "--budget-tokens", 10**6, "--runtime", "local")
    assert (done.returncode, project.endpoint.requests) == (0, [])
    assert "no cheaper plan is allowed" in done.stdout


def test_too_few_cases_are_told_before_any_call_and_end_the_search_once_no_plan_could_pass(project, caplog):
    told = []
    project.endpoint.respond = lambda body: told.append("20 distinct cases cannot" in caplog.text) or right(body)
    voters(project, "x", "y", topology="chain", decision_method="reference")
    project.write_data(20)
    report = optimize(project)
    assert (all(told), report["reason"], report["plans_tried"]) == (True, "undecided", 0)


def test_the_default_search_loads_no_torch(project):
    script = (
        "import sys, beam_ray; beam_ray.optimize(*sys.argv[1:], budget_tokens=10**6); sys.exit('torch' in sys.modules)"
    )
    assert not subprocess.run([sys.executable, "-c", script, project.team, project.data, project.out]).returncode
