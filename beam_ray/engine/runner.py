"""Answers tasks with a team: the scheduler, the models and the scorer put together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from beam_ray.core.errors import BudgetExhausted, CallFailed, CallTooLarge
from beam_ray.core.messages import Reply
from beam_ray.core.plan import Call, Plan
from beam_ray.core.usage import Cost
from beam_ray.data.cases import Case
from beam_ray.engine.judge import Judge
from beam_ray.engine.scheduler import Memo, Said, Schedule, Turn
from beam_ray.models.model import Account, Attempt, Context
from beam_ray.models.stack import Stack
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
    too_large: bool = False  # the budget refused one call of this task for its size, and may still cover others


class Runner:
    def __init__(self, team: Team, stack: Stack, attempts: Mapping[str, Attempt] | None = None) -> None:
        """`attempts` reach the nodes by id. Without them, the nodes run in this process."""
        self.team, self.stack = team, stack
        self.providers = {node.id: node.provider((attempts or {}).get(node.id)) for node in team.nodes}
        self.models = {role: stack.wrap(provider) for role, provider in self.providers.items()}
        self.width = 4 * sum(stack.limiters[endpoint].most for endpoint in {node.endpoint for node in team.nodes})
        self.failed = 0  # answers
        self._judge = team.judge and Judge(team.judge, self.models[JUDGE_ID])
        self._memos: defaultdict[tuple[str, int], Memo] = defaultdict(dict)

    async def answer(self, job: Job, memo: Memo | None = None) -> Answer:
        """A failed call or an empty budget is recorded in the answer. What would fail every task is raised."""
        team, account = self.team, Account()

        async def ask(call: Call, said: Said) -> Reply:
            node = team.node(call)
            request = node.request(job.inputs, self._context(call, said))
            sample = 0 if node.settings.temperature == 0 else job.sample  # it would only repeat itself
            return await self.models[node.id].complete(
                request, Context(job.scope, sample, node.id, call.round, account)
            )

        schedule = Schedule(job.plan or team.plan, ask, team.extract, memo)
        output = prediction = score = error = failed = None
        too_large = False
        try:
            output = await schedule.run()
            prediction = team.extract(output)
            if job.label is not None:
                score = await self._score(job, job.label, output, account)
        except BudgetExhausted as exhausted:
            error, too_large = str(exhausted), isinstance(exhausted, CallTooLarge)
        except CallFailed as failure:
            failed = team.node(schedule.failed).id if schedule.failed else JUDGE_ID
            error = f"{failed}: {failure}"
            self.failed += 1
        turns = [schedule.turns[call] for call in sorted(schedule.turns, key=_speaking_order)]
        cost = self._cost(turns)
        return Answer(output, prediction, score, cost, account.paid, schedule.depth, turns, error, failed, too_large)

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
        left = min(at_most, self.stack.ledger.share_left)
        return await self.stack.store.remember(step, left) if self.stack.store else left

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
            bill = self.providers[self.team.node(call).id].price.uncached(reply.usage)
            tokens, usd = tokens + bill.tokens, usd + bill.usd
        return Cost(tokens, usd)

    async def _score(self, job: Job, label: str, output: str, account: Account) -> float:
        if self._judge:
            task = str(job.inputs.get("task") or dict(job.inputs))
            return await (self._judge.compare if job.agreement else self._judge.rate)(task, output, label, account)
        assert self.team.scorer
        if job.agreement and (extract := self.team.scorer.extract):
            return float(extract(output) is not None and extract(output) == extract(label))
        return self.team.scorer.score(output, label)


def _speaking_order(call: Call) -> tuple[bool, Call]:
    return call.round < 0, call
