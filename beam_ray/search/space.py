"""The plans that a search may propose."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from beam_ray.core.plan import DECISION, Call, Edge, Plan
from beam_ray.models.prices import Price
from beam_ray.programs.team.config import OptimizationConfig
from beam_ray.programs.team.team import Team


@dataclass(frozen=True)
class Space:
    """All that a search knows of a team. It holds no model."""

    full: Plan
    rounds: int
    names: tuple[str, ...]
    identities: tuple[str, ...]  # equal for agents with the same model and prompts
    prices: dict[int, Price]  # by agent, the decision's included
    caps: dict[int, int]  # max_tokens, of those that are known to obey it
    allowed: frozenset[Edge]
    keep: frozenset[int]
    extract: Callable[[str], str | None] | None
    may_swap_decision: bool
    cuts: frozenset[str]
    max_depth: int | None
    fingerprint: str
    shares_calls: bool = True  # whether plans reuse each other's replies; if not, each run is paid for whole

    @classmethod
    def of(cls, team: Team, settings: OptimizationConfig) -> Space:
        written = team.wiring.messages(team.config.num_rounds)
        turned = {Edge(b, a) for a, b in written if a.round == b.round and team.wiring.reversible}
        extract = team.scorer.extract if team.scorer else None
        speakers = [team.decider] if team.decider else [team.node(call) for call in team.full.heard]
        formatted = any(node.settings.response_format for node in speakers)
        identities = {node.id: node.signature for node in team.nodes}
        nodes = dict(enumerate(team.members)) | ({DECISION.agent: team.decider} if team.decider else {})
        return cls(
            full=team.full,
            rounds=team.config.num_rounds,
            names=tuple(node.id for node in team.members),
            identities=tuple(identities[node.id] for node in team.members),
            prices={agent: node.price for agent, node in nodes.items()},
            caps={agent: node.settings.max_tokens for agent, node in nodes.items() if node.is_capped},
            allowed=written | turned,
            keep=frozenset(agent for agent in team.full.agents if team.members[agent].keep),
            extract=extract,
            may_swap_decision=bool(extract) and not (team.config.keep_decision or formatted),
            cuts=settings.cuts,
            max_depth=settings.max_depth,
            fingerprint=repr((identities, team.full.edges, team.full.decision, team.scorer and team.scorer.name)),
        )

    @property
    def calls(self) -> list[Call]:
        return [Call(r, agent) for r in range(self.rounds) for agent in range(len(self.names))]

    def admitted(self, plans: Iterable[Plan | None]) -> list[Plan]:
        """These plans with the kept agents put back, less repeats and those that break another of the user's rules."""
        mended = (self._with_kept(plan) for plan in plans if plan)
        return list(dict.fromkeys(plan for plan in mended if plan and self.allows(plan)))

    def allows(self, plan: Plan) -> bool:
        if self.max_depth and plan.depth > self.max_depth:
            return False
        if self.keep and not self.keep <= {call.agent for call in plan.certain}:
            return False
        if not self.may_swap_decision and self.changes_speaker(plan):
            return False
        return self.cuts >= {"spatial", "temporal"} or not any(
            edge.kind not in self.cuts and edge.source in plan.reads and edge.target in plan.reads
            for edge in self.full.messages - plan.messages
        )

    def changes_speaker(self, plan: Plan) -> bool:
        """Whether the output can come from someone who could not have given it before."""
        full = self.full
        if plan.decision != full.decision:
            return True
        if full.decision == "majority":
            return False
        return bool(plan.stop) or (full.decision == "direct" and plan.heard[0].agent != full.heard[0].agent)

    def _with_kept(self, plan: Plan) -> Plan | None:
        missing = sorted(self.keep - {call.agent for call in plan.certain}) if self.keep else []
        if not missing:
            return plan
        speaker = plan.heard[0]
        if plan.decision == "direct":
            options = [[Edge(Call(speaker.round - back, agent), speaker) for back in (0, 1)] for agent in missing]
            added = [next((edge for edge in edges if edge in self.allowed), None) for edges in options]
            fits = all(edge and edge.source not in plan.reads for edge in added)
            return replace(plan, messages=plan.messages.union(filter(None, added)), stop=None) if fits else None
        kept = [
            next((c for c in plan.heard if c.agent == agent), Call(speaker.round, agent)) for agent in sorted(self.keep)
        ]
        heard = tuple(dict.fromkeys([*kept, *plan.heard]))
        return replace(
            plan, heard=heard, stop=plan.stop and plan.stop._replace(panel=heard, lead=min(plan.stop.lead, len(heard)))
        )
