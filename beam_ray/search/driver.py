"""The graph driver: it dispatches a team's calls and hosts its search, in this process or in an actor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from beam_ray.core.usage import Cost
from beam_ray.data.cases import Case
from beam_ray.engine.runner import Answer, Job, Runner
from beam_ray.models.ledger import Budget
from beam_ray.models.model import Attempt
from beam_ray.models.stack import Stack
from beam_ray.models.store import Store
from beam_ray.programs.team.config import OptimizationConfig
from beam_ray.programs.team.team import Team

if TYPE_CHECKING:
    from beam_ray.search.finding import Finding
    from beam_ray.search.strategies import Training


class Status(NamedTuple):
    phase: str
    calls: int
    spent: Cost  # by every run that has used this store
    share_left: float
    width: int  # the tasks in flight that keep every endpoint busy
    presumed: Cost  # the part of `spent` that no provider has reported
    failed: int  # answers
    outage: str  # the error that the run is waiting out


class Driver:
    def __init__(
        self, team: Team, budget: Budget, store: Path | None = None, attempts: Mapping[str, Attempt] | None = None
    ) -> None:
        self._stack = Stack(budget, Store(store) if store else None)
        self._runner = Runner(team, self._stack, attempts)
        self._phase = ""

    async def answer(self, job: Job) -> Answer:
        return await self._runner.answer(job)

    async def measure(self, jobs: Sequence[Job], width: int | None = None) -> list[Answer]:
        return await self._runner.measure(jobs, width)

    async def allowance(self, step: str, at_most: float) -> float:
        return await self._runner.allowance(step, at_most)

    async def search(
        self, cases: Sequence[Case], settings: OptimizationConfig, training: Training | None = None
    ) -> Finding:
        from beam_ray.search.run import search
        from beam_ray.search.space import Space

        space = Space.of(self._runner.team, settings)
        if training and not self._stack.ledger.budget:
            await self._budget_in_passes(cases, training.epochs + 2)
        return await search(self._runner, space, cases, settings, self._stack.ledger.budget, self._enter, training)

    async def _budget_in_passes(self, cases: Sequence[Case], passes: int) -> None:
        """The first pass shows what a pass costs, and the search then finds its replies in the store."""
        assert self._stack.store
        await self.measure([Job.of(case, self._runner.team.full) for case in cases])
        one_pass = await self._stack.store.remember("one pass", self._stack.ledger.spent.tokens)
        self._stack.ledger.budget = Budget(passes * one_pass or None)

    async def status(self) -> Status:
        ledger, runner = self._stack.ledger, self._runner
        return Status(
            self._phase,
            ledger.replies,
            ledger.spent,
            ledger.share_left,
            runner.width,
            ledger.presumed,
            runner.failed,
            self._stack.outage,
        )

    async def close(self) -> None:
        if self._stack.store:
            self._stack.store.close()

    def _enter(self, phase: str) -> None:
        self._phase = phase
