"""A run's budget holds against what providers really bill, and `check` asks what a team will."""

import json
import re

import pytest

from beam_ray import AgentGraph, BEAMConfig, CallFailed, EndpointError, LLMConfig, run
from beam_ray.api.check import probe_models
from beam_ray.api.estimate import estimate
from beam_ray.api.inputs import Rows
from beam_ray.cli.run import summary_of_estimate
from beam_ray.core.messages import Request
from beam_ray.models.prices import most_usage
from beam_ray.programs.team.storage import load_team, save_team
from beam_ray.programs.team.team import Team
from tests.endpoint import error, prompt_of


def solo(endpoint, model="m", **settings):
    return BEAMConfig(llm=endpoint.llm(model, **settings), agents=[{"name": "a"}], decision_method="direct")


def answer_rows(config, folder, rows, **budget):
    (data := folder / "rows.jsonl").write_text("".join(json.dumps({"task": f"q{n}"}) + "\n" for n in range(rows)))
    return run(config, data, out=folder / "answers.jsonl", runtime="local", **budget)


def test_thinking_that_max_tokens_does_not_cap_stays_within_the_budget(endpoint, tmp_path):
    def respond(body):
        usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25_000 if endpoint.calls else 100}
        return endpoint.completion(body, "42") | {"usage": usage}

    endpoint.respond, endpoint.latency = respond, 0.1
    summary = answer_rows(solo(endpoint, "grok-4.5"), tmp_path, 100, budget_tokens=1_000_000)
    assert 900_000 < summary.spent.tokens == 100 + 25_000 * (endpoint.calls - 1) <= 1_000_000


@pytest.mark.parametrize(
    ("model", "url", "is_capped"),
    [
        ("latest", "https://api.x.ai/v1", False),
        ("latest", "https://eu-west-1.api.x.ai", False),
        ("x-ai/latest", "https://openrouter.ai/api/v1", False),
        ("grok-4-non-reasoning", "https://api.x.ai/v1", True),
        ("latest", "https://api.minimax.ai/v1", True),
    ],
)
def test_xai_is_known_by_its_host_as_well_as_by_name(model, url, is_capped):
    named, at_home = LLMConfig(model_name=model), LLMConfig(model_name=model, base_url=url)
    for usage in most_usage(Request([]), named, url), most_usage(Request([]), at_home):
        assert (usage.output == named.max_tokens) == is_capped


def test_the_ledger_has_the_caches_prices(endpoint, tmp_path):
    details = {"cached_tokens": 60, "cache_write_tokens": 40}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": details}
    endpoint.respond = lambda body: endpoint.completion(body, "42") | {"usage": usage}
    price = {"input": 2, "cached_input": 0.2, "cache_write": 2.5, "output": 8}
    summary = answer_rows(solo(endpoint, price=price), tmp_path, 1, budget_usd=1)
    assert summary.spent.usd == pytest.approx((60 * 0.2 + 40 * 2.5 + 10 * 8) / 1e6)


def test_check_fails_a_model_that_refuses_a_system_message(endpoint):
    refusal = "System role not supported"
    endpoint.respond = lambda body: error(400, refusal) if body["messages"][0]["role"] == "system" else "{}"
    (probe,) = probe_models(Team.build(solo(endpoint)))
    assert refusal in probe.error


def thinker(endpoint, thinking):
    """It thinks for so many tokens and then writes ten, as far as its cap allows."""

    def respond(body):
        cap = body.get("max_tokens") or body["max_completion_tokens"]
        written = min(cap, thinking + 10)
        text, finish = "The answer is 42"[: 2 * max(0, written - thinking)], "length" if written == cap else "stop"
        completion = endpoint.completion(body, text, finish, reasoning_content="hmm " * min(cap, thinking))
        endpoint.tokens += written - completion["usage"]["completion_tokens"]
        return completion | {
            "usage": {"prompt_tokens": completion["usage"]["prompt_tokens"], "completion_tokens": written}
        }

    return respond


@pytest.mark.parametrize("thinking", [997, 6000])
def test_a_reasoning_model_works_under_the_defaults_and_is_paid_for_once(endpoint, tmp_path, thinking):
    endpoint.respond, endpoint.latency = thinker(endpoint, thinking), 0.01
    for _ in range(2):
        summary = answer_rows(solo(endpoint), tmp_path, 300, budget_tokens=3_000_000)
        rows = map(json.loads, (tmp_path / "answers.jsonl").read_text().splitlines())
        assert [row["output"] for row in rows] == ["The answer is 42"] * 300
        assert summary.spent.tokens == endpoint.tokens and endpoint.calls <= 300 + 64 + 1


@pytest.mark.parametrize("unit", ["tokens", "usd"])
@pytest.mark.parametrize(("model", "settings"), [("m", {}), ("grok-4.5", {"max_tokens": 31_000})])
def test_a_dry_runs_budget_has_room_for_thinking(endpoint, tmp_path, model, settings, unit):
    config = solo(endpoint, model, price={"input": 1, "output": 4}, **settings)
    endpoint.respond, team = thinker(endpoint, 30_000), Team.build(config)
    said = str(summary_of_estimate(estimate(team, team.base, Rows(team, [{"task": "q"}] * 5, None, None))))
    budget = {f"budget_{unit}": float(re.search(rf"--budget-{unit} ([\d.]*\d)", said)[1])}
    assert answer_rows(config, tmp_path, 5, **budget).failed == 0
    assert "do not think" in said


def test_a_saved_team_keeps_its_room_to_think_and_a_stated_cap_holds(endpoint, tmp_path):
    endpoint.respond, path = thinker(endpoint, 3000), tmp_path / "team.json"
    save_team(Team.build(solo(endpoint)), path)
    assert AgentGraph.of(load_team(path), "local").answer("q").output == "The answer is 42"
    save_team(Team.build(solo(endpoint, max_tokens=1000)), path)
    with pytest.raises(CallFailed, match=r"Raise llm\.max_tokens"):
        AgentGraph.of(load_team(path), "local").answer("q")
    assert [body["max_tokens"] for body in endpoint.requests] == [1000, 4000, 1000]


def test_a_model_that_never_stops_thinking_is_soon_given_up(endpoint, tmp_path):
    endpoint.respond = thinker(endpoint, 10**6)
    with pytest.raises(EndpointError, match="before any answer"):
        answer_rows(solo(endpoint), tmp_path, 1000, budget_tokens=10**8)
    assert endpoint.calls <= 200 and endpoint.tokens < 400_000


def test_a_few_rows_that_no_cap_helps_do_not_cost_the_others_their_room(endpoint, tmp_path):
    hard, easy = thinker(endpoint, 10**6), thinker(endpoint, 2500)
    endpoint.respond = lambda body: (hard if re.search(r"\bq\d\b", prompt_of(body)) else easy)(body)
    assert answer_rows(solo(endpoint), tmp_path, 30, budget_tokens=10**8).failed == 10


def test_an_ordinary_model_keeps_the_default_cap_and_fits_a_small_budget(endpoint, tmp_path):
    endpoint.respond = lambda body: endpoint.completion(body, "It goes on and", "length")
    answer_rows(solo(endpoint), tmp_path, 5, budget_tokens=2500)
    assert [body["max_tokens"] for body in endpoint.requests] == [1000] * 5


def test_replies_stored_with_the_default_cap_written_out_are_found_without_it(endpoint, tmp_path):
    for settings in {"max_tokens": 1000}, {}:
        answer_rows(solo(endpoint, **settings), tmp_path, 3, budget_tokens=10_000)
    assert endpoint.calls == 3
