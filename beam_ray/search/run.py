"""A search from start to end."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from beam_ray.core.plan import Plan
from beam_ray.data.cases import Case
from beam_ray.models.ledger import Budget
from beam_ray.programs.team.config import OptimizationConfig
from beam_ray.search import strategies
from beam_ray.search.baseline import measure_baseline
from beam_ray.search.conclusion import conclude, yardsticks
from beam_ray.search.evaluator import Evaluator, Lab
from beam_ray.search.finding import Finding
from beam_ray.search.space import Space
from beam_ray.search.strategies import Training
from beam_ray.search.verification import verify

EXPLORATION_SHARE = 0.6  # of what the baseline leaves; the rest verifies
EXPLORATION_PASSES = 4.0  # a generous budget is a limit, and not a target


async def search(
    lab: Lab,
    space: Space,
    cases: Sequence[Case],
    settings: OptimizationConfig,
    budget: Budget,
    enter: Callable[[str], None] = lambda phase: None,
    training: Training | None = None,
) -> Finding:
    """`cases` are distinct, and either all labelled or all not. `enter` hears the name of each phase."""
    evaluator, training = Evaluator(lab, space, cases, settings, budget), training or Training()
    enter("measuring the team as written")
    await prepare(evaluator)
    enter("searching")
    with evaluator.spending(EXPLORATION_SHARE, EXPLORATION_PASSES):
        proposed = await explore(evaluator, training)
    enter("verifying")
    finding = await conclude(evaluator, proposed, await verify(evaluator, proposed))
    finding.logits = training.logits
    finding.notes |= training.notes
    return finding


async def prepare(evaluator: Evaluator) -> None:
    """Measure the team as written, and the simple rivals that every report shows."""
    await measure_baseline(evaluator)
    members, vote = yardsticks(evaluator.space)
    if evaluator.evidence.paired(evaluator.space.full):
        with evaluator.spending(0.08):
            await evaluator.measure([*members, *filter(None, [vote])])


async def explore(evaluator: Evaluator, training: Training) -> list[Plan]:
    full = evaluator.space.full
    if not evaluator.evidence.paired(full):
        return []
    return await strategies.propose(evaluator.settings.strategy, evaluator, full, training)
