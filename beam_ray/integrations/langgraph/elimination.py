"""The search over a graph's nodes: take them out one by one, then race what is left against its neighbours."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from beam_ray.api.inputs import budget_of
from beam_ray.core.plan import Call, Plan
from beam_ray.evaluation.baseline import measure_baseline
from beam_ray.evaluation.evaluator import Evaluator
from beam_ray.evaluation.verification import verify
from beam_ray.search.conclusion import conclude
from beam_ray.search.racing import race
from beam_ray.search.space import Space
from beam_ray.search.strategies.descent import descend

if TYPE_CHECKING:
    from beam_ray.data.cases import Case
    from beam_ray.evaluation.verdict import Verdict
    from beam_ray.integrations.langgraph.lab import GraphLab
    from beam_ray.programs.settings import OptimizationConfig
    from beam_ray.search.finding import Finding

CLIMBS, FINALISTS = 3, 2


async def eliminate(lab: GraphLab, cases: Sequence[Case], settings: OptimizationConfig) -> Finding:
    space = replace(Space.of(lab.team, settings), shares_calls=False)
    evaluator = Evaluator(lab, space, cases, settings, budget_of(settings))
    await measure_baseline(evaluator)
    # Skipping a node that used no tokens saves nothing, and one that no example reached has not been tested.
    paying = {turn.call.agent for turns in evaluator.transcripts.values() for turn in turns if turn.reply.tokens}
    evaluator.space = replace(space, keep=space.keep | (space.base.agents - paying))
    proposed = await _explore(lab, evaluator) if evaluator.evidence.paired(space.base) else []
    verdict = await _verify(lab, evaluator, proposed)
    if verdict.plan and not verdict.adopted:  # all the cases may show a need for a node that a few did not
        larger = [plan for plan in _neighbours(evaluator.space, verdict.plan) if verdict.plan.agents < plan.agents]
        with evaluator.spending(0.6):
            proposed += await race(evaluator, _sound(lab, [plan for plan in larger if plan != space.base]))
        verdict = await _verify(lab, evaluator, proposed)
    return await conclude(evaluator, proposed, verdict)


async def _verify(lab: GraphLab, evaluator: Evaluator, proposed: Sequence[Plan]) -> Verdict:
    while True:
        verdict = await verify(evaluator, _sound(lab, proposed))
        if verdict.plan not in lab.crashes:  # it may have crashed just now
            return verdict


async def _explore(lab: GraphLab, evaluator: Evaluator) -> list[Plan]:
    """The descent judges on few cases. It may drop a node that helps a little, or keep one by bad luck."""
    with evaluator.spending(0.25):
        path = _sound(lab, await descend(evaluator, evaluator.space.base))
    leaders = path[-1:]
    with evaluator.spending(0.4):
        for _ in range(CLIMBS):
            centre = leaders[0]
            rivals = _sound(lab, [*leaders, *_neighbours(evaluator.space, centre), *path[1:]])
            leaders = _sound(lab, await race(evaluator, rivals, finish=False)) or leaders
            if leaders[0] == centre:
                break
    with evaluator.spending(0.5):
        await evaluator.measure(evaluator.affordable(leaders[:FINALISTS], evaluator.size))
    return list(dict.fromkeys([*leaders, *path, *lab.crashes]))


def _neighbours(space: Space, plan: Plan) -> list[Plan]:
    """The plans with one node more, then those with one less."""
    toggled = (plan.agents ^ {agent} for agent in sorted(space.base.agents - space.keep))
    ordered = sorted(toggled, key=len, reverse=True)
    return [replace(plan, heard=tuple(Call(0, agent) for agent in sorted(agents))) for agents in ordered]


def _sound(lab: GraphLab, plans: Sequence[Plan]) -> list[Plan]:
    """A few wrong answers may be within the allowed loss. A crash never is."""
    return [plan for plan in plans if plan not in lab.crashes]
