"""`compare`: the search's paired test, for any two teams."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from beam_ray.api.batch import answer_all
from beam_ray.api.inputs import DataSource, Rows, TeamSource, budget_of, examples_for, settings_from, team_from
from beam_ray.api.progress import Progress, Watcher, watched
from beam_ray.api.runtime import Runtime, prepare, running
from beam_ray.api.workspace import claim
from beam_ray.core.errors import BeamRayError, InputError
from beam_ray.core.usage import Cost
from beam_ray.data.cases import Case
from beam_ray.engine.runner import Answer, Job
from beam_ray.models.ledger import Budget
from beam_ray.programs.team.team import Team
from beam_ray.utils.files import write_json
from beam_ray.utils.loops import run_sync

Answers = dict[str, Answer]  # by case


def compare(
    a: TeamSource,
    b: TeamSource,
    data: DataSource,
    *,
    out: str | Path | None = None,
    budget_tokens: int | None = None,
    budget_usd: float | None = None,
    max_loss: float | None = None,
    runtime: str | None = None,
    address: str | None = None,
    base_url: str | None = None,
    task_field: str | None = None,
    answer_field: str | None = None,
    progress: Watcher | None = None,
) -> dict[str, Any]:
    """Is `b` as good as `a`? Each answers every case once. With `out`, replies are kept and a second run resumes."""
    first, second = team_from(a, base_url), team_from(b, base_url)
    settings = settings_from({"budget_tokens": budget_tokens, "budget_usd": budget_usd, "max_loss": max_loss})
    scorers = [team.scorer.name if team.scorer else "judge" for team in (first, second)]
    if scorers[0] != scorers[1]:
        raise InputError(f"scorer: one team has {scorers[0]} and the other {scorers[1]}. Give both the same.")
    second = replace(second, judge=first.judge)
    data = data if isinstance(data, str | Path) else list(data)
    cases, budget = examples_for(first, data, task_field, answer_field).cases, budget_of(settings)
    Rows(second, data, task_field, answer_field)
    prepare([*_nodes(first), *_nodes(second)], need_prices=budget.usd is not None)

    with ExitStack() as stack:
        folder = Path(out or stack.enter_context(tempfile.TemporaryDirectory(prefix="beam-ray-")))
        workspace = stack.enter_context(claim(folder / "store", [folder / "comparison.json"], []))
        sides = _Sides(cases, progress)
        # The first team may spend only its part, or nothing would be left to compare it with.
        part = 2 / 3 if sides.agreement else 1 / 2
        own = Budget(budget.tokens and max(1, int(budget.tokens * part)), budget.usd and budget.usd * part)
        for team, limit, work in (first, own, sides.run_first), (second, budget, sides.run_second):
            with running(team, runtime, address, nodes=_nodes(team), budget=limit, store=workspace.store) as started:
                run_sync(work(started, limit))
        result = sides.result(settings.max_loss / 100)
        workspace.make_way(repr(result))
        write_json(folder / "comparison.json", result)
    return result


def _nodes(team: Team) -> list[Any]:
    return team.speakers(team.plan) + ([team.judge] if team.judge else [])


class _Sides:
    def __init__(self, cases: Sequence[Case], progress: Watcher | None) -> None:
        import random

        self.agreement, self._progress = cases[0].answer is None, progress
        # Shuffled, so that a budget that ends early still leaves a fair sample.
        self._jobs = [Job.of(case) for case in random.Random(0).sample(cases, len(cases))]
        self._first: Answers = {}
        self._second: Answers = {}
        self._failures: Counter[str] = Counter()
        self._error: str | None = None
        self._spent = self._presumed = Cost()

    async def run_first(self, started: Runtime, budget: Budget) -> None:
        from beam_ray.search.baseline import REFERENCE

        if self.agreement:
            both = [job._replace(sample=sample) for job in self._jobs for sample in (0, REFERENCE)]
            outputs = {
                scope: answer.output for scope, answer in (await self._answer(started, both, budget, "A")).items()
            }
            self._jobs = [
                job._replace(label=outputs[job.scope], agreement=True) for job in self._jobs if outputs[job.scope]
            ]
        self._first = await self._answer(started, self._jobs, budget, "A")

    async def run_second(self, started: Runtime, budget: Budget) -> None:
        jobs = [job for job in self._jobs if self._first[job.scope].score is not None]
        self._second = await self._answer(started, jobs, budget, "B")

    async def _answer(self, started: Runtime, jobs: list[Job], budget: Budget, side: str) -> Answers:
        answers: list[tuple[str, Answer]] = []
        driver = started.driver
        work = answer_all(
            driver, jobs, budget, lambda job, answer: answers.append((job.scope, answer._replace(turns=[])))
        )
        await watched(
            work, driver, self._progress, lambda s: Progress(f"team {side}", len(answers) / (len(jobs) or 1), s.spent)
        )
        status = await driver.status()
        self._spent, self._presumed = status.spent, status.presumed
        self._failures.update(answer.failed_agent for _, answer in answers if answer.failed_agent)
        self._error = self._error or next((answer.error for _, answer in answers if answer.error), None)
        return dict(answers)

    def result(self, max_loss: float) -> dict[str, Any]:
        import numpy as np

        from beam_ray.search.intervals import interval
        from beam_ray.search.verdict import has_nothing_to_lose, supports

        pairs = [(self._first[scope], answer) for scope, answer in self._second.items() if answer.score is not None]
        if not pairs:
            raise BeamRayError(f"no case was answered by both teams: {self._error}.")
        scores, tokens = (np.array([[get(x), get(y)] for x, y in pairs], dtype=float) for get in (_score, _tokens))
        gain = interval(scores[:, 1] - scores[:, 0])
        as_good = supports(gain, max_loss) and not has_nothing_to_lose(float(scores[:, 0].mean()), max_loss)
        return {
            "verdict": "better"
            if gain.low > 0
            else "worse"
            if gain.high < 0
            else "as_good"
            if as_good
            else "undecided",
            "metric": "agreement" if self.agreement else "accuracy",
            "cases": len(pairs),
            "gain": gain.in_points(),
            "max_loss": 100 * max_loss,
            "scores": dict(zip("ab", (100 * scores.mean(axis=0)).round(2).tolist(), strict=True)),
            "tokens": dict(zip("ab", tokens.mean(axis=0).round(1).tolist(), strict=True)),
            "token_share": round(float(tokens[:, 1].sum() / tokens[:, 0].sum()), 4) if tokens[:, 0].sum() else None,
            "spent_tokens": self._spent.tokens,
            "spent_usd": self._spent.dollars,
            "presumed_tokens": self._presumed.tokens,
            "presumed_usd": self._presumed.dollars,
            "failures": dict(self._failures),
        }


def _score(answer: Answer) -> float | None:
    return answer.score


def _tokens(answer: Answer) -> int:
    return answer.cost.tokens
