"""Small plans that are often as good as a large team."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from graphlib import CycleError
from itertools import zip_longest

from beam_ray.core.plan import Call, Edge, Plan, Stop
from beam_ray.search.space import Space

LEADS, CASCADE_LEADS = (2, 3, 4), (2, 3, 4, 5, 6)
NO_MESSAGES: frozenset[Edge] = frozenset()


def alone(call: Call) -> Plan:
    return Plan(NO_MESSAGES, (call,), "direct")


def vote(voters: Sequence[Call], lead: int | None = None, messages: Iterable[Edge] = ()) -> Plan:
    panel = tuple(voters)
    return Plan(frozenset(messages), panel, "majority", Stop(panel, lead) if lead and lead < len(panel) else None)


def early_votes(voters: Sequence[Call], messages: frozenset[Edge] = NO_MESSAGES, roomy: bool = False) -> list[Plan]:
    """Votes that stop at a lead. A panel much longer than its lead would only add to the worst case.

    A `roomy` panel can match a wrong start. A shorter one saves only on hard cases, where the votes are needed.
    """
    leads = [lead for lead in LEADS if len(voters) >= (2 * lead if roomy else lead + 1)]
    return [vote(voters[: 2 * lead + 4], lead, messages) for lead in leads]


def ending_with(plan: Plan, call: Call) -> Plan:
    return Plan(plan.messages, (call,), "direct")


def interleaved(groups: Iterable[Sequence[Call]]) -> list[Call]:
    return [call for row in zip_longest(*groups) for call in row if call is not None]


def reading(space: Space, agent: int, drafts: Sequence[Call], most: int) -> Plan | None:
    """One agent reads as many of the drafts as the topology lets it, and answers."""

    def readable(reader: Call) -> list[Edge]:
        return [edge for draft in drafts if (edge := Edge(draft, reader)) in space.allowed][:most]

    edges = max((readable(Call(r, agent)) for r in range(space.rounds)), key=len)
    return Plan(frozenset(edges), (edges[0].target,), "direct") if edges else None


def cut_short(space: Space) -> list[Plan]:
    """The team as written, ended early: after a round, or with any one call as the last word."""
    full = space.full
    rounds = [tuple(Call(r, call.agent) for call in full.heard) for r in range(space.rounds)]
    plans = [replace(full, heard=heard) for heard in rounds[:-1]]
    if full.decision == "reference":
        plans += [replace(full, heard=heard, decision="majority") for heard in rounds]
    return plans + [ending_with(full, call) for call in full.reads]


def cascades(plan: Plan, ranked: Sequence[int]) -> list[Plan]:
    """The same plan, ended as soon as an answer leads among all that has been said. `ranked` agents speak first."""
    rank = {agent: place for place, agent in enumerate(ranked)}
    calls = [call for call in plan.reads if plan.decision != "direct" or call not in plan.heard]
    panel = sorted(calls, key=lambda call: (len(plan.needed_for((call,))), rank.get(call.agent, len(rank)), call))
    return [replace(plan, stop=Stop(tuple(panel), lead)) for lead in CASCADE_LEADS if lead <= len(panel)]


def seconded(space: Space, plan: Plan, agents: Sequence[int]) -> list[Plan]:
    """Votes among the plan's last speaker and other calls of these agents that read what it reads."""
    speaker = plan.heard[0]
    sources = plan.reads[speaker]
    turns = [[Call(r, agent) for r in range(space.rounds)] for agent in agents]
    able = [
        [c for c in calls if c not in plan.reads and all(Edge(source, c) in space.allowed for source in sources)]
        for calls in turns
    ]
    voters = [speaker, *interleaved(able)]
    try:
        return early_votes(voters, plan.messages | {Edge(source, voter) for voter in voters for source in sources})
    except CycleError:
        return []


def handed_to(space: Space, plan: Plan, agent: int) -> Plan | None:
    """Another agent has the last word, and reads the same."""
    sources = plan.reads[plan.heard[0]]
    for speaker in (Call(r, agent) for r in range(space.rounds) if Call(r, agent) not in plan.reads):
        if (edges := {Edge(source, speaker) for source in sources}) <= space.allowed:
            return Plan(plan.messages | edges, (speaker,), "direct")
    return None


def shortcuts(plan: Plan) -> list[Plan]:
    """Skip whoever reads the drafts when the first few of them agree."""
    drafts = plan.heard if plan.decision == "reference" else plan.reads[plan.heard[0]]
    if plan.decision == "majority":
        return [replace(plan, stop=Stop(plan.heard, lead)) for lead in LEADS[:2] if lead < len(plan.heard)]
    return [replace(plan, stop=Stop(drafts[:lead], lead)) for lead in LEADS[:2] if lead <= len(drafts)]
