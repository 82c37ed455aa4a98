"""A simulated panel for trying searches without a model. Members answer from what they read, with seeded dice."""

from __future__ import annotations

import asyncio
import random
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from beam_ray import BaseLLM, BEAMConfig, OptimizationConfig, Reply
from beam_ray.core.plan import Plan
from beam_ray.core.trace import Job
from beam_ray.data.cases import read_cases
from beam_ray.models.ledger import Budget
from beam_ray.programs.team.team import Team
from beam_ray.search.driver import Driver
from beam_ray.search.finding import Finding

PADDING = "Let me think this through with care. " * 6


def questions(count: int, first: int = 0) -> list[dict[str, str]]:
    return [{"task": f"Question {n}", "answer": str(10 * n + 1)} for n in range(first, first + count)]


class Member(BaseLLM):
    """Right with the odds of its skill, less on hard questions. It may go along with what it reads.

    With no skill it is a misleader: it always gives one wrong answer. Its dice depend on the prompt and on how often it
    has seen that prompt, so that a search gets the same replies whatever the timing.
    """

    obeys_max_tokens = True

    def __init__(self, skill: float, sway: float = 0.6, seed: object = 0) -> None:
        self.skill, self.sway, self.seed = skill, sway, seed
        self._asked: Counter[str] = Counter()

    @property
    def identity(self) -> str:
        return f"{self.skill}/{self.sway}"

    def gen(self, messages: list[dict[str, Any]]) -> str:
        prompt = messages[-1]["content"]
        self._asked[prompt] += 1
        number = int(prompt.split()[1])
        dice = random.Random(f"{self.seed}/{self._asked[prompt]}/{prompt}")
        answer = 1 if dice.random() < self.skill ** (0.3 + number % 5 / 2) else dice.randint(3, 9)
        if (heard := re.findall(r"answer is \d*(\d)", prompt)) and dice.random() < self.sway:
            answer = int(dice.choice(heard))
        return f"{PADDING}The answer is {10 * number + (answer if self.skill else 2)}"

    async def agen(self, messages: list[dict[str, Any]]) -> str:
        return self.gen(messages)

    async def complete(self, messages: list[dict[str, Any]]) -> Reply:
        return (await super().complete(messages))._replace(estimated=False)


def panel(skills: Sequence[float], seed: int = 0, **config: Any) -> BEAMConfig:
    agents = [
        {"name": f"m{i}", "llm": Member(skill, seed=(seed, i)), "system_prompt": "Answer."}
        for i, skill in enumerate(skills)
    ]
    defaults = {"agents": agents, "scorer": "number", "decision_llm": Member(0.5, sway=1.0, seed=seed)}
    return BEAMConfig(**(defaults | config))


def search(config: BEAMConfig, rows: list[dict[str, str]], passes: float = 3, **settings: Any) -> tuple[Finding, float]:
    """What a search finds on a budget of so many passes, and the share of that budget which it spent."""

    async def work() -> tuple[Finding, float]:
        team = Team.build(config)
        pilot = await Driver(team, Budget()).answer(Job({"task": "Question 1000000"}))
        driver = Driver(team, Budget(round(passes * len(rows) * pilot.cost.tokens)), ":memory:")
        finding = await driver.search(list(read_cases(rows)), OptimizationConfig(**settings))
        return finding, 1 - (await driver.status()).share_left

    return asyncio.run(work())


def accuracy(config: BEAMConfig, plan: Plan, cases: int = 300) -> float:
    """On questions that no search has seen."""
    jobs = [case.job(plan) for case in read_cases(questions(cases, first=100_000))]
    return sum(answer.score for answer in asyncio.run(Driver(Team.build(config), Budget()).measure(jobs))) / cases
