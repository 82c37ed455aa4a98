"""Measuring the team as written, which every plan is compared with."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from beam_ray.engine.scheduler import Turn
from beam_ray.errors import BeamRayError
from beam_ray.search.evaluator import Evaluator
from beam_ray.team.plan import Plan

PILOT_CASES = 6
BASELINE_SHARE = 0.45  # of the budget; with more cases than that pays for, the search uses fewer
REFERENCE = -1  # the sample that stands in for labels. No plan shares its calls, which would feign agreement.


async def measure_baseline(evaluator: Evaluator) -> None:
    full, evidence = evaluator.space.full, evaluator.evidence
    await evaluator.read_meter("", 1.0)
    with evaluator.spending(BASELINE_SHARE * (1.5 if evaluator.agreement else 1)):
        await _pilot(evaluator)
        if evaluator.agreement:
            await _make_references(evaluator)
        await evaluator.measure([full])
    evidence.cases = 1 + max((case for case, _ in evidence.records[full].runs), default=0)
    evaluator.learn_costs()


async def _pilot(evaluator: Evaluator) -> None:
    """Run a few cases twice, to learn what a run costs and who merely repeats a reply."""
    full, second = evaluator.space.full, REFERENCE if evaluator.agreement else 1
    pairs = [[(full, case, 0), (full, case, second)] for case in range(min(PILOT_CASES, evaluator.size))]
    done = await evaluator.run(pairs[:1])
    evaluator.learn_costs()
    done += await evaluator.run(pairs[1:])
    if done and all(answer.failed_agent for _, answer in done):
        raise BeamRayError(f"the team as written failed on every case that was tried: {evaluator.first_error}.")
    evaluator.learn_costs()
    turns = {(case, sample): answer.turns for (_, case, sample), answer in done}
    twice = [(turns[case, 0], turns[case, second]) for case, sample in turns if sample == 0]
    evaluator.repeaters = _repeaters(full, twice)


def _repeaters(plan: Plan, twice: Iterable[tuple[list[Turn], list[Turn]]]) -> frozenset[int]:
    reads, repeated = plan.turns, defaultdict(list)
    for runs in twice:
        first, second = ({turn.call: turn.reply.text for turn in turns} for turns in runs)
        for call in first.keys() & second.keys() & reads.keys():
            if all(first[source] == second[source] for source in reads[call]):
                # A model that is sure of a one-word answer repeats it too, and may still vary on a harder case.
                repeated[call.agent].append(len(first[call]) if first[call] == second[call] else -1)
    steady = {agent: sum(lengths) for agent, lengths in repeated.items() if min(lengths) >= 0}
    proven = frozenset(agent for agent, length in steady.items() if length >= 200)
    return frozenset(steady) if proven and len(steady) == len(repeated) else proven


async def _make_references(evaluator: Evaluator) -> None:
    full, extract = evaluator.space.full, evaluator.space.extract
    samples = (0,) if evaluator.repeats_itself(full) else (0, REFERENCE)
    done = await evaluator.run([[(full, case, sample) for sample in samples] for case in range(evaluator.size)])
    outputs = {case: answer.output for (_, case, sample), answer in done if sample == samples[-1]}
    usable = {case: output for case, output in outputs.items() if output and (not extract or extract(output))}
    if outputs and not usable and not evaluator.failures:
        raise BeamRayError("the scorer finds no answer in any of the team's outputs. Choose a scorer that fits them.")
    evaluator.narrow(usable)
