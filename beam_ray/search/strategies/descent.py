"""Local moves: take parts out of a plan for as long as nothing clearly breaks."""

from __future__ import annotations

from collections.abc import Callable

from beam_ray.core.plan import Call, Edge, Plan
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.intervals import mean_and_error
from beam_ray.search.racing import STAGES

Move = tuple[frozenset[Edge], frozenset[Call]]  # what it takes out
GENERATIONS, MOST_MOVES = 6, 40


async def descend(evaluator: Evaluator, start: Plan) -> list[Plan]:
    """The plans along the way, the smallest last. Whole calls go first, since they take their messages with them."""
    path = [start]
    needed: dict[Move, bool] = {}  # and whether that is beyond doubt

    async def shed(moves_of: Callable[[Evaluator, Plan], list[Move]], cases: int) -> None:
        for _ in range(GENERATIONS):
            moves = [move for move in moves_of(evaluator, path[-1]) if move not in needed][:MOST_MOVES]
            with evaluator.spending(0.5):
                smaller = await _step(evaluator, path[-1], moves, needed, cases)
            if not smaller:
                break
            path.append(smaller)

    for moves_of in (_calls, _inputs, _messages):
        await shed(moves_of, STAGES[0])
    needed = {move: True for move in needed if needed[move]}  # on so few cases, an idle call can seem needed
    await shed(_calls, STAGES[1])
    return path


async def _step(
    evaluator: Evaluator, plan: Plan, moves: list[Move], needed: dict[Move, bool], cases: int
) -> Plan | None:
    """Try each move alone, then as many of the harmless ones together as still do no harm."""
    singles = {after: move for move in moves if (after := _apply(evaluator, plan, [move]))}
    tried = evaluator.affordable(singles, cases)
    harmless = await _harmless(evaluator, plan, tried, cases)
    evidence = evaluator.evidence
    for after in tried:
        if after not in harmless:
            mean, error = mean_and_error(evidence.differences(after, plan))
            needed[singles[after]] = mean + 3 * error < 0
    harmless.sort(key=lambda after: evaluator.share_of(after) - mean_and_error(evidence.differences(after, plan))[0])
    counts = sorted({-(-len(harmless) // parts) for parts in (1, 2, 4)} - {0}, reverse=True)
    joint = [_apply(evaluator, plan, [singles[after] for after in harmless[:count]]) for count in counts]
    passed = await _harmless(evaluator, plan, list(dict.fromkeys(filter(None, joint))), STAGES[1])
    return passed[0] if passed else None


async def _harmless(evaluator: Evaluator, plan: Plan, variants: list[Plan], cases: int) -> list[Plan]:
    if not variants:
        return []
    evidence = evaluator.evidence
    await evaluator.measure([plan, *variants], cases)
    measured = {variant: mean_and_error(evidence.differences(variant, plan)) for variant in variants}
    return [v for v, (mean, error) in measured.items() if evidence.paired(v) and mean + 1.5 * error > 0]


def _apply(evaluator: Evaluator, plan: Plan, moves: list[Move]) -> Plan | None:
    after = plan.without((edge for edges, _ in moves for edge in edges), (call for _, calls in moves for call in calls))
    return after if after and after != plan and evaluator.space.allows(after) else None


def _calls(evaluator: Evaluator, plan: Plan) -> list[Move]:
    by_agent = [frozenset(call for call in plan.reads if call.agent == agent) for agent in sorted(plan.agents)]
    return [(frozenset(), calls) for calls in dict.fromkeys([*by_agent, *(frozenset([call]) for call in plan.reads)])]


def _inputs(evaluator: Evaluator, plan: Plan) -> list[Move]:
    """For large plans: all that one call reads, from its own round or from the one before."""
    if len(plan.messages) <= MOST_MOVES // 2:
        return []
    groups = (
        frozenset(Edge(source, call) for source in reads if call.round - source.round == back)
        for call, reads in plan.reads.items()
        for back in (0, 1)
    )
    return [(edges, frozenset()) for edges in groups if edges]


def _messages(evaluator: Evaluator, plan: Plan) -> list[Move]:
    dearest = sorted(sorted(plan.messages), key=lambda edge: -evaluator.share_of(evaluator.forecast.message(*edge)))
    return [(frozenset([edge]), frozenset()) for edge in dearest]
