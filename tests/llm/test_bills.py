"""A run's budget holds against what providers really bill, and `check` asks what a team will."""

import json

import pytest

from beam_ray import BEAMConfig, run
from beam_ray.api.check import probe_models
from beam_ray.programs.team.team import Team
from tests.endpoint import error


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
