"""Answers tasks with a team: the scheduler, the gate and the scorer put together."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from beam_ray.core.errors import BudgetExhausted, CallFailed
from beam_ray.core.messages import Reply
from beam_ray.core.plan import Call, Plan
from beam_ray.core.usage import Cost
from beam_ray.data.cases import Case
from beam_ray.engine.agent import Agent, Attempt
from beam_ray.engine.gate import Gate, Tab
from beam_ray.engine.judge import Judge
from beam_ray.engine.scheduler import Memo, Said, Schedule, Turn
from beam_ray.programs.team.team import JUDGE_ID, Team
from beam_ray.utils.loops import gather


class Job(NamedTuple):
    """One task to answer. With a store, replies are reused between jobs of one scope and sample."""

    inputs: Mapping[str, Any]
    scope: str = ""
    plan: Plan | None = None  # the team's own, by default
    sample: int = 0
    label: str | None = None
    agreement: bool = False  # the label is another output, and not the truth

    @classmethod
    def of(cls, case: Case, plan: Plan | None = None, sample: int = 0) -> Job:
        return cls(case.values, case.key, plan, sample, case.answer)


class Answer(NamedTuple):
    output: str | None  # None if the team failed, and then `error` says why
    prediction: str | None
    score: float | None
    cost: Cost  # what the replies that it used are worth, stored ones included
    paid: Cost  # what it added to the bill
    depth: int
    turns: list[Turn]
    error: str | None = None
    failed_agent: str | None = None  # None beside an error: the budget ran out


class Runner:
    def __init__(self, team: Team, gate: Gate, attempts: Mapping[str, Attempt] | None = None) -> None:
        """`attempts` reach the nodes by id. Without them, the nodes run in this process."""
        self.team, self.gate = team, gate
        self.agents = {node.id: Agent(node, (attempts or {}).get(node.id)) for node in team.nodes}
        for agent in self.agents.values():
            gate.limiter(agent)
        self.width = 4 * sum({gate.limiter(agent): gate.limiter(agent).most for agent in self.agents.values()}.values())
        self._judge = team.judge and Judge(self.agents[JUDGE_ID], gate)
        self._memos: defaultdict[tuple[str, int], Memo] = defaultdict(dict)
        if (budget := gate.ledger.budget).usd:
            self._put_prices_on_everything(budget.usd)

    async def answer(self, job: Job, memo: Memo | None = None) -> Answer:
        """A failed call or an empty budget is recorded in the answer. What would fail every task is raised."""
        team, tab = self.team, Tab()

        async def ask(call: Call, said: Said) -> Reply:
            agent = self.agents[team.node(call).id]
            request = agent.node.request(job.inputs, self._context(call, said))
            sample = 0 if agent.node.settings.temperature == 0 else job.sample  # it would only repeat itself
            return await self.gate.ask(agent, request, f"{job.scope}/{call.round}/{sample}", tab)

        schedule = Schedule(job.plan or team.plan, ask, team.extract, memo)
        output = prediction = score = error = failed = None
        try:
            output = await schedule.run()
            prediction = team.extract(output)
            if job.label is not None:
                score = await self._score(job, job.label, output, tab)
        except BudgetExhausted as exhausted:
            error = str(exhausted)
        except CallFailed as failure:
            failed = team.node(schedule.failed).id if schedule.failed else JUDGE_ID
            error = f"{failed}: {failure}"
        turns = [schedule.turns[call] for call in sorted(schedule.turns, key=_speaking_order)]
        return Answer(output, prediction, score, self._cost(turns), tab.paid, schedule.depth, turns, error, failed)

    async def measure(self, jobs: Sequence[Job], width: int | None = None) -> list[Answer]:
        """Answer many jobs, `width` at a time. Their replies stay in memory, for other plans on these cases."""
        answers: list[Any] = [None] * len(jobs)
        queue = iter(enumerate(jobs))

        async def work() -> None:
            for number, job in queue:
                answers[number] = await self.answer(job, self._memos[job.scope, job.sample])

        await gather(*(work() for _ in range(min(len(jobs), width or 4 * self.width))))
        return answers

    async def allowance(self, step: str, at_most: float) -> float:
        """The share of the budget that is left after this step of a search, as it was when the step first ran.

        A resumed search pays nothing for its old steps. Given their old readings, it makes the same choices again.
        """
        left = min(at_most, self.gate.ledger.share_left)
        return await self.gate.store.remember(step, left) if self.gate.store else left

    def _context(self, reader: Call, said: Said) -> str:
        members = self.team.members
        return "\n\n".join(
            [
                f"{'You' if call.agent == reader.agent else members[call.agent].id} wrote"
                f"{' earlier' if call.round < reader.round else ''}:\n{text}"
                for call, text in said
            ]
        )

    def _cost(self, turns: list[Turn]) -> Cost:
        tokens, usd = 0, 0.0
        for call, reply, _ in turns:
            bill = self.agents[self.team.node(call).id].price.uncached(reply.usage)
            tokens, usd = tokens + bill.tokens, usd + bill.usd
        return Cost(tokens, usd)

    async def _score(self, job: Job, label: str, output: str, tab: Tab) -> float:
        if self._judge:
            task = str(job.inputs.get("task") or dict(job.inputs))
            return await (self._judge.compare if job.agreement else self._judge.rate)(task, output, label, tab)
        assert self.team.scorer
        if job.agreement and (extract := self.team.scorer.extract):
            return float(extract(output) is not None and extract(output) == extract(label))
        return self.team.scorer.score(output, label)

    def _put_prices_on_everything(self, limit: float) -> None:
        """Under a budget in dollars, tokens that a folder spent before they had a price count at the dearest one."""
        ledger = self.gate.ledger
        if math.isnan(ledger.spent.usd):
            rates = [max(agent.price.dearest[0][1][:5]) for agent in self.agents.values() if agent.price.known]
            ledger.spent = Cost(ledger.spent.tokens, ledger.spent.tokens * max(rates) if rates else limit)


def _speaking_order(call: Call) -> tuple[bool, Call]:
    return call.round < 0, call
