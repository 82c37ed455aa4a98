"""After the exploration: more samples where the verdict is still open."""

from __future__ import annotations

from collections.abc import Sequence

from beam_ray.core.plan import Plan
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.intervals import mean_and_error
from beam_ray.search.racing import promise
from beam_ray.search.verdict import WORTH_CHANGING, Verdict, decide, has_nothing_to_lose

# Sampling stops early only on much stronger evidence than the last look needs, so that looking often costs the final
# interval next to nothing (the Haybittle-Peto rule).
EARLY_LEVEL = 0.995
CRUMBS = 0.03  # of the budget: too little to change a verdict
CONTENDERS, MOST_SAMPLES, MOST_ROUNDS = 5, 6, 12


async def verify(evaluator: Evaluator, proposed: Sequence[Plan]) -> Verdict:
    evidence, max_loss = evaluator.evidence, evaluator.settings.max_loss / 100
    cheaper = [p for p in dict.fromkeys(proposed) if evidence.paired(p) and evidence.share(p) < WORTH_CHANGING]
    if not any(map(evidence.is_complete, cheaper)):
        ranked = sorted(cheaper, key=lambda plan: -promise(evidence, plan))
        await evaluator.measure(evaluator.affordable(ranked, evaluator.size)[:1])
    finalists = [plan for plan in cheaper if evidence.is_complete(plan)]
    await _replay_cascades(evaluator, finalists)
    for _ in range(MOST_ROUNDS):
        if not await _sample_more(evaluator, _open_questions(evaluator, finalists)):
            break
        await _replay_cascades(evaluator, finalists)
    verdict = decide(evidence, finalists, max_loss)
    if has_nothing_to_lose(evidence.mean(evidence.full), max_loss) and verdict.gain.low <= 0:
        return verdict._replace(adopted=False)
    return verdict


def _open_questions(evaluator: Evaluator, finalists: Sequence[Plan]) -> list[list[Plan]]:
    """The groups of plans whose next sample would help, the most useful first."""
    evidence, full, max_loss = evaluator.evidence, evaluator.space.full, evaluator.settings.max_loss / 100
    hopeful = [plan for plan in finalists if _could_pass(*mean_and_error(evidence.differences(plan)), max_loss)]
    if not hopeful:
        return []
    best, *others = sorted(hopeful, key=lambda plan: -evidence.utility(plan))
    sure = decide(evidence, finalists, max_loss, EARLY_LEVEL)
    settled = sure.adopted and sure.plan == best
    fallback = decide(evidence, finalists, max_loss).plan
    rivals = [plan for plan in others if plan == fallback or _is_close(evaluator, plan, best)]
    leader = full if best.is_cascade_of(full) else best  # a cascade gets its samples from the team's
    contenders = [leader, *(plan for plan in rivals if not plan.is_cascade_of(full))][:CONTENDERS]
    # Its first sample helped to choose it, so the winner always faces a fresh one.
    if settled and len(contenders) == 1 and evidence.samples(leader) >= 2:
        return []
    fewest = min(int(evidence.samples(plan)) for plan in contenders)
    behind = [plan for plan in contenders if int(evidence.samples(plan)) == fewest]
    if settled:
        return [behind]
    # The variance is least when each side's samples go by the inverse square root of its cost.
    baseline_first = fewest * evidence.share(best) ** 0.5 >= 0.9 * evidence.samples(full)
    return [[full], behind] if baseline_first else [behind, [full]]


def _could_pass(mean: float, error: float, max_loss: float) -> bool:
    return mean + 1.6 * error > -max_loss / 2


def _is_close(evaluator: Evaluator, plan: Plan, best: Plan) -> bool:
    _, error = mean_and_error(evaluator.evidence.differences(plan, best))
    return evaluator.evidence.utility(plan, luck=1.3 * error) > evaluator.evidence.utility(best)


async def _replay_cascades(evaluator: Evaluator, finalists: Sequence[Plan]) -> None:
    """A cascade has just the samples that the team has, for nothing. Any that only one side had would add noise."""
    evidence, full = evaluator.evidence, evaluator.space.full
    cascades = [plan for plan in finalists if plan.is_cascade_of(full)]
    done = [where for where, run in evidence.records[full].runs.items() if run]
    await evaluator.run([[(plan, *where) for plan in cascades if not evidence.has(plan, *where)] for where in done])


async def _sample_more(evaluator: Evaluator, groups: list[list[Plan]]) -> bool:
    evidence = evaluator.evidence
    for group in groups if evaluator.available > CRUMBS else ():
        plans = [p for p in group if not evaluator.repeats_itself(p) and evidence.samples(p) < MOST_SAMPLES]
        if plans:
            before = sum(map(evidence.samples, plans))
            with evaluator.spending(0.9):  # reservations need room, or the last calls would go one at a time
                await evaluator.measure(plans, sample=int(min(map(evidence.samples, plans))))
            if sum(map(evidence.samples, plans)) > before:
                return True
    return False
