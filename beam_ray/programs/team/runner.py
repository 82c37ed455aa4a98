"""Runs a team: each call that the scheduler starts becomes a request to that agent's model."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from beam_ray.core.errors import BudgetExhausted, CallFailed
from beam_ray.core.plan import Call
from beam_ray.core.trace import Job, Trace, Turn
from beam_ray.models.model import Account, Attempt, Context
from beam_ray.models.stack import Stack
from beam_ray.programs.team.scheduler import Memo, Said, Schedule

if TYPE_CHECKING:
    from beam_ray.programs.team.team import Team


class TeamRunner:
    def __init__(self, team: Team, stack: Stack, attempts: Mapping[str, Attempt]) -> None:
        self._team = team
        self._providers = {
            node.id: node.provider(attempts.get(node.id)) for node in team.nodes if node is not team.judge
        }
        self._models = {role: stack.wrap(provider) for role, provider in self._providers.items()}

    async def __call__(self, job: Job, account: Account, memo: Memo | None) -> Trace:
        team = self._team

        async def ask(call: Call, said: Said) -> Turn:
            node, began = team.node(call), time.perf_counter()
            repeats = node.settings.temperature == 0 or call.agent in job.deterministic
            context = Context(job.case, 0 if repeats else job.sample, node.id, call.round, account)
            reply = await self._models[node.id].complete(node.request(job.inputs, self._heard(call, said)), context)
            cost = self._providers[node.id].price.uncached(reply.usage)
            return Turn(call, node.id, reply, cost, time.perf_counter() - began)

        plan = job.plan or team.plan
        schedule = Schedule(plan if plan.heard else team.base, ask, team.extract, memo)
        try:
            return Trace(await schedule.run(), schedule.transcript(), schedule.depth)
        except (BudgetExhausted, CallFailed) as error:
            assert schedule.failed
            node = team.node(schedule.failed)
            return Trace(None, schedule.transcript(), schedule.depth).ended_by(error, node.id, bool(node.execute_fn))

    def _heard(self, reader: Call, said: Said) -> str:
        members = self._team.members
        return "\n\n".join(
            [
                f"{'You' if call.agent == reader.agent else members[call.agent].id} wrote"
                f"{' earlier' if call.round < reader.round else ''}:\n{text}"
                for call, text in said
            ]
        )
