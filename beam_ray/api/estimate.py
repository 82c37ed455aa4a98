"""`--dry-run`: the bill, estimated with no model call."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from beam_ray.api.inputs import Rows
from beam_ray.core.messages import Reply
from beam_ray.core.plan import Plan
from beam_ray.core.usage import Cost, Usage
from beam_ray.engine.agent import Agent
from beam_ray.programs.team.team import Team

TYPICAL_REPLY = 250  # tokens
ROWS_READ = 1000


class Estimate(NamedTuple):
    """For one pass over all rows, as if no stopping rule fired."""

    rows: int
    calls: int
    typical: Cost
    longest: Cost  # if every reply ran to max_tokens
    functions: list[str]  # agents that are left out, since only running them would tell


def estimate(team: Team, plan: Plan, rows: Rows) -> Estimate:
    sample = list(islice(rows, 0, None, max(1, rows.count // ROWS_READ)))
    agents = {node.id: Agent(node) for node in team.speakers(plan) if not node.execute_fn}
    prompts = {
        name: sum(Reply.unmetered(agent.node.messages(case.inputs), "").prompt_tokens for case in sample) // len(sample)
        for name, agent in agents.items()
    }

    def bill(most: float) -> Cost:
        total = Cost()
        length = {call: int(min(most, team.node(call).settings.max_tokens)) for call in plan.turns}
        for call, reads in plan.turns.items():
            if (name := team.node(call).id) in agents:
                usage = Usage(prompts[name] + sum(map(length.__getitem__, reads)), length[call])
                total = total.plus(agents[name].price.uncached(usage))
        return Cost(total.tokens * rows.count, total.usd * rows.count)

    functions = [node.id for node in team.speakers(plan) if node.execute_fn]
    return Estimate(rows.count, len(plan.turns) * rows.count, bill(TYPICAL_REPLY), bill(float("inf")), functions)
