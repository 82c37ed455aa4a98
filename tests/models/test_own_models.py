"""Models, factories and functions that users write themselves."""

import asyncio
from functools import partial

import pytest

import beam_ray
from beam_ray import AgentGraph, BaseLLM, BEAMConfig, CallFailed, FakeLLM, LLMRegistry, match_any, respond_with
from beam_ray.models.thinking import without_thinking
from beam_ray.programs.team.team import Team

ROWS = [{"task": f"q{n}", "answer": "4"} for n in range(30)]


class Says(BaseLLM):
    def __init__(self, model_name="4"):
        self.text, self.endpoint, self.config = model_name, "mine", {"my": "own"}

    def gen(self, messages):
        return self.text

    async def agen(self, messages):
        return self.text


def say(state, text):
    return text


def closure(text):
    return lambda state: text


def solo(**agent):
    return BEAMConfig(agents=[{"name": "a", **agent}], decision_method="direct", scorer="number")


@pytest.mark.parametrize(
    "make",
    [
        lambda text: {"llm": Says(text)},
        lambda text: {"llm": FakeLLM([(match_any(), respond_with(text))])},
        lambda text: {"llm": lambda: Says(text)},
        lambda text: {"execute_fn": partial(say, text=text)},
        lambda text: {"execute_fn": closure(text)},
    ],
    ids=["object", "fake", "factory", "partial", "closure"],
)
def test_replies_are_reused_only_for_the_same_code_with_the_same_values(make, tmp_path):
    def run(text):
        return beam_ray.run(solo(**make(text)), ROWS, tmp_path / "out.jsonl", runtime="local")

    assert (run("4").score, run("5").score, run("4").paid.tokens) == (1, 0, 0)
    assert beam_ray.compare(solo(**make("4")), solo(**make("5")), ROWS, runtime="local")["verdict"] == "worse"


def test_the_budget_knows_the_cap_and_limit_of_a_model_that_a_factory_makes(endpoint, tmp_path):
    endpoint.respond = lambda body: "4" if len(endpoint.requests) < 3 else "word " * 6000
    config = solo(llm=lambda: LLMRegistry.get("m", base_url=endpoint.url, max_tokens=8000, max_concurrency=2))
    beam_ray.run(config, ROWS, tmp_path / "out.jsonl", runtime="local", budget_tokens=50_000)
    assert 30_000 < endpoint.tokens <= 50_000
    assert endpoint.peak <= 2


@pytest.mark.parametrize("own", ["deepseek-flash", {"base_url": "http://elsewhere.invalid/v1"}])
@pytest.mark.parametrize("key", [{"api_key": "sk-x"}, {"api_key_env": "K"}, {"headers_env": {"X-Key": "K"}}])
def test_the_teams_key_does_not_follow_an_agent_to_another_host(own, key):
    config = BEAMConfig(
        llm={"model_name": "gpt-4o", **key}, agents=[{"name": "a", "llm": own}, {"name": "b", "llm": "o3"}]
    )
    away, home = (
        (node.settings.api_key, node.settings.api_key_env, node.settings.headers_env)
        for node in Team.build(config).members
    )
    assert (any(away), any(home)) == (False, True)


def test_another_model_name_goes_to_the_teams_factory():
    config = BEAMConfig(
        llm={"factory": f"{__name__}:Says", "model_name": "1"},
        agents=[{"name": "a", "llm": "2"}],
        decision_method="direct",
    )
    assert AgentGraph(config, "local").answer("q").output == "2"


def test_a_function_that_stalls_fails_its_task():
    with pytest.raises(CallFailed, match=r"no reply within 0\.05 s"):
        AgentGraph(solo(execute_fn=lambda state: asyncio.sleep(60), llm={"timeout": 0.05}), "local").answer("q")


@pytest.mark.parametrize("failure", [SystemExit, asyncio.CancelledError, KeyError])
def test_whatever_a_free_function_raises_fails_its_row_and_costs_nothing(failure, tmp_path):
    async def broken(state):
        raise failure

    summary = beam_ray.run(solo(execute_fn=broken), ROWS, tmp_path / "out.jsonl", runtime="local", budget_tokens=9000)
    assert (summary.failures, summary.spent.tokens) == ({"a": 30}, 0)


def test_a_reply_that_only_mentions_the_thinking_tag_is_whole():
    assert without_thinking(text := "Split at `</think>` and keep the rest.") == text
