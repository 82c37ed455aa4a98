"""The default: start from the cheap end and from the full team, race, and improve the leaders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from beam_ray.core.plan import Call, Plan
from beam_ray.search import shapes, strategies
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.intervals import mean_and_error
from beam_ray.search.racing import STAGES, promise, race
from beam_ray.search.strategies import Training
from beam_ray.search.strategies.descent import descend
from beam_ray.search.verdict import WORTH_CHANGING

MOST_KINDS = 10  # of voters, and of readers
DRAFTS = (3, 6)
LEARN_ABOVE = 24  # messages; up to here, each can be tried on its own


async def propose(evaluator: Evaluator, ground: Plan, training: Training) -> list[Plan]:
    space, evidence, settings = evaluator.space, evaluator.evidence, evaluator.settings
    if settings.dropout_rate is not None or settings.pruning_rate is not None:  # the user has said what to cut
        name = "prune" if settings.dropout_rate is None else "dropout"
        return await strategies.propose(name, evaluator, ground, training)
    with evaluator.spending(0.2):
        kinds = await _rank_members(evaluator)
    with evaluator.spending(0.25):
        votes = _votes(evaluator, kinds)
        await race(evaluator, votes, start=1)
    with evaluator.spending(0.4):
        talks = space.admitted([*_readers(evaluator, kinds), *shapes.cut_short(space)])
        leaders = await race(evaluator, sorted(talks, key=evaluator.share_of))
    proposed = [*votes, *talks, *await _cascades(evaluator, kinds)]

    talking = [plan for plan in [*leaders, ground] if plan.messages or plan.decision == "reference"]
    if not talking:
        return proposed
    start = max(talking, key=lambda plan: _prospect(evaluator, plan))
    to_beat = max((promise(evidence, plan) for plan in votes if evidence.is_complete(plan)), default=-1.0)
    if evidence.gain(start) < to_beat:  # it would lose even if it were free
        return proposed
    if len(start.messages) > LEARN_ABOVE:
        with evaluator.spending(0.4):
            proposed += (learnt := await _learn(evaluator, start, training))
        start = max([start, *filter(evidence.is_complete, learnt)], key=lambda plan: _prospect(evaluator, plan))
    with evaluator.spending(0.5):
        path = await descend(evaluator, start)
    variants = space.admitted(_variants(evaluator, path, kinds))
    await race(evaluator, variants, start=1)
    return [*proposed, *variants]


def _prospect(evaluator: Evaluator, plan: Plan) -> float:
    """As a start for cutting, a plan's accuracy counts in full, and its cost less: that is still to come down."""
    evidence = evaluator.evidence
    mean, error = mean_and_error(evidence.differences(plan))
    return mean - error - 0.6 * evidence.cost_weight * evidence.share(plan)


async def _rank_members(evaluator: Evaluator) -> list[list[Call]]:
    """The independent calls of each kind of member, best kind first. Kinds that cannot answer alone are left out."""
    space, evidence = evaluator.space, evaluator.evidence
    calls = defaultdict(list)
    for call in space.calls:
        calls[space.identities[call.agent]].append(call)
    kinds = [same[:1] if same[0].agent in evaluator.repeaters else same for same in calls.values()]
    for cases in (STAGES[1], evaluator.size):
        await evaluator.measure([shapes.alone(kind[0]) for kind in kinds], cases)
        best = max((evidence.mean(shapes.alone(kind[0])) for kind in kinds), default=0.0)
        kinds = [kind for kind in kinds if evidence.mean(shapes.alone(kind[0])) > 0.3 * best]
    return sorted(kinds, key=lambda kind: -promise(evidence, shapes.alone(kind[0])))[:MOST_KINDS]


def _votes(evaluator: Evaluator, kinds: list[list[Call]]) -> list[Plan]:
    space = evaluator.space
    single = shapes.vote if space.full.decision == "majority" and not space.may_swap_decision else None
    plans = [single(kind[:1]) if single else shapes.alone(kind[0]) for kind in kinds]
    if space.extract:
        for best in range(1, len(kinds) + 1):
            voters = shapes.interleaved(kinds[:best])
            plans += shapes.early_votes(voters, roomy=best < len(kinds))
            if space.max_depth:
                plans += [shapes.vote(voters[:size]) for size in (3, 5, 7)]
                plans += [shapes.vote(voters[: lead + space.max_depth - 1], lead) for lead in shapes.LEADS]
    return sorted(space.admitted(plans), key=lambda plan: len(plan.certain))


async def _cascades(evaluator: Evaluator, kinds: list[list[Call]]) -> list[Plan]:
    """Where the talk earns its cost, it is still wasted on easy cases. These replay the baseline, so they are free."""
    space = evaluator.space
    ranked = list(dict.fromkeys([*sorted(space.keep), *(call.agent for kind in kinds for call in kind)]))
    allowed = filter(space.allows, shapes.cascades(space.full, ranked) if space.extract else [])
    await evaluator.measure(plans := evaluator.affordable(allowed, evaluator.size))
    return [plan for plan in plans if evaluator.evidence.share(plan) < WORTH_CHANGING]


def _readers(evaluator: Evaluator, kinds: list[list[Call]]) -> list[Plan | None]:
    """A few drafts, read by one member or by the team's own decision. A poor solver can be a good reader."""
    space = evaluator.space
    drafts = _drafts(evaluator, kinds)
    last_of_kind = {identity: agent for agent, identity in enumerate(space.identities)}
    readers = sorted(last_of_kind.values(), reverse=True)[:MOST_KINDS]
    plans = [shapes.reading(space, reader, drafts, size) for size in DRAFTS for reader in readers]
    if space.full.decision == "reference" and drafts:
        sizes = DRAFTS if space.may_swap_decision else (1, 2, *DRAFTS)
        plans += [Plan(shapes.NO_MESSAGES, tuple(drafts[:size]), "reference") for size in sizes]
    return plans


def _drafts(evaluator: Evaluator, kinds: list[list[Call]]) -> list[Call]:
    """Independent calls, with the kinds that are nearly as good as the best taking turns."""
    utility = [promise(evaluator.evidence, shapes.alone(kind[0])) for kind in kinds]
    good = sum(value > utility[0] - 0.07 for value in utility)
    return [*shapes.interleaved(kinds[:good]), *shapes.interleaved(kinds[good:])]


async def _learn(evaluator: Evaluator, ground: Plan, training: Training) -> list[Plan]:
    """Let each of the learning strategies cut a plan that is too large to take apart by hand."""
    proposed, names = [], ("dropout", "prune", "bayesian")
    for number, name in enumerate(names):
        with evaluator.spending(1 / (len(names) - number)):
            own = replace(training, logits=None, exchange=training.exchange if ground == evaluator.space.full else None)
            proposed += await strategies.propose(name, evaluator, ground, own)
    return proposed


def _variants(evaluator: Evaluator, path: Sequence[Plan], kinds: list[list[Call]]) -> list[Plan | None]:
    """The ends of the descent, and ways to make them surer or cheaper: a second opinion, more drafts, a shortcut."""
    space, first, last = evaluator.space, path[0], path[-1]
    plans: list[Plan | None] = [last]
    if space.extract and last.decision == "direct" and last.messages:
        peers = _peers(evaluator, last.heard[0].agent)
        plans += shapes.seconded(space, last, peers)[:2]
        unlike = [agent for agent in peers if space.identities[agent] != space.identities[peers[0]]]
        plans += [shapes.handed_to(space, last, agent) for agent in unlike[:1]]
    bases = [first, last]
    if first.decision == "direct" and not any(first.reads[source] for source in first.reads[first.heard[0]]):
        # A kind that seemed nearly as good as the best may only have been lucky, so the best is tried unmixed too.
        pools = [[call for kind in kinds for call in kind], _drafts(evaluator, kinds)]
        resized = [shapes.reading(space, first.heard[0].agent, pool, size) for size in (4, 6, 8, 12) for pool in pools]
        plans, bases = plans + resized, [*bases, *filter(None, resized[2:])]
    if space.extract:
        plans += [plan for base in bases for plan in shapes.shortcuts(base)]
    return [*plans, *reversed(path[:-1])]


def _peers(evaluator: Evaluator, speaker: int) -> list[int]:
    """The speaker, and then the agents whose answers in the team as written were about as good."""
    evidence, full, skill = evaluator.evidence, evaluator.space.full, {speaker: -1.0}
    for call in full.reads:
        if evidence.paired(plan := shapes.ending_with(full, call)):
            skill[call.agent] = max(skill.get(call.agent, -1.0), evidence.gain(plan))
    able = [agent for agent in skill if skill[agent] > skill[speaker] - 0.15]
    return sorted(able, key=lambda agent: (agent != speaker, -skill[agent]))
