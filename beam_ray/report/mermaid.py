"""A plan as a Mermaid flowchart."""

from __future__ import annotations

import re

from beam_ray.core.plan import DECISION, Call
from beam_ray.programs.team.team import Team


def flowchart(team: Team) -> list[str]:
    """Dotted arrows cross rounds, and a dashed box runs only if the stopping rule needs it."""
    plan, lines = team.plan, ["flowchart LR"]
    for number in sorted({call.round for call in plan.reads}):
        lines.append(f'  subgraph round{number + 1}["Round {number + 1}"]')
        for call in (call for call in sorted(plan.reads) if call.round == number):
            lines.append(
                f'    {_id(call)}["{label(team.node(call).id)}"]{"" if call in plan.certain else ":::ifNeeded"}'
            )
        lines.append("  end")
    stop = f", or a lead of {plan.stop.lead}" if plan.stop else ""
    lines.append(f'  decision(["Decision: {plan.decision}{stop}"])')
    lines += [
        f"  {_id(edge.source)} {'-.->' if edge.kind == 'temporal' else '-->'} {_id(edge.target)}" for edge in plan.edges
    ]
    if plan.stop:
        lines += [f"  {_id(call)} -->|votes| decision" for call in plan.stop.panel if call not in plan.heard]
        lines.append("  classDef ifNeeded stroke-dasharray: 4 3")
    return lines


def _id(call: Call) -> str:
    return "decision" if call == DECISION else f"r{call.round + 1}a{call.agent + 1}"


def label(name: str) -> str:
    """Mermaid reads HTML and Markdown in a label, but not in an entity code. An underscore within a word is safe."""
    return re.sub(r"[^\w ]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"#{ord(found[0])};", name)
