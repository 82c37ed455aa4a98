"""What each edge and each agent adds to the score, inferred from every plan that has run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from beam_ray.core.plan import DECISION, Edge, Plan
from beam_ray.search.evaluator import Evaluator
from beam_ray.search.intervals import Floats, Interval
from beam_ray.search.posterior import Regression

MOST_PLANS = 400  # the fit takes time by the cube of this


class Worth(NamedTuple):
    """Draws from the posterior. An agent's worth is that of its presence and of all that it sends."""

    edges: dict[Edge, Floats]
    agents: dict[int, Floats]
    presence: dict[int, Floats]
    diagnostics: dict[str, float] | None


def credible(draws: Floats) -> Interval:
    draws = draws.clip(-1, 1)  # the model is linear, and a score is not
    return Interval(float(draws.mean()), *np.quantile(draws, [0.05, 0.95]).tolist())


def infer_worth(evaluator: Evaluator, ground: Plan, draws: int, use_mcmc: bool = False) -> Worth:
    """An additive model, in which the messages of one sender, and those of one kind, tend to be alike."""
    evidence, edges, agents = evaluator.evidence, ground.edges, sorted(ground.agents)
    measured = [plan for plan in reversed(evidence.records) if evidence.paired(plan)]
    plans = sorted(measured, key=lambda plan: -evidence.paired(plan))[:MOST_PLANS]
    column = {edge: number for number, edge in enumerate(edges)}
    present = np.zeros((len(plans), len(edges)))
    for row, plan in enumerate(plans):
        voters = (Edge(call, DECISION) for call in (plan.stop.panel if plan.stop else ()))
        present[row, [column[edge] for edge in (*plan.edges, *voters) if edge in column]] = 1
    sender = np.array([[edge.source.agent == agent for agent in agents] for edge in edges], dtype=float)
    kind = np.array(
        [[edge.kind == name for name in ("spatial", "temporal", "decision")] for edge in edges], dtype=float
    )
    # Shared effects are per whole group, so that their prior does not grow with the team.
    sender_share, kind_share = sender / np.maximum(sender.sum(0), 1), kind / np.maximum(kind.sum(0), 1)
    speaking = np.array([[agent in plan.agents for agent in agents] for plan in plans], dtype=float)

    scores = np.array([evidence.by_case(plan) for plan in plans]).reshape(len(plans), evidence.cases)
    baseline = evidence.by_case(evidence.full)
    adjusted = scores - 0.6 * (baseline - np.nanmean(baseline)) - np.nanmean(baseline)  # some cases are just harder
    ran = ~np.isnan(adjusted)
    runs = ran.sum(axis=1).astype(float)
    blocks = {  # each with a guess at the size of its weights
        "edge": (present - present.mean(0), 0.15 / np.sqrt(len(edges))),
        "sender": ((present - present.mean(0)) @ sender_share, 0.2 / np.sqrt(len(agents))),
        "kind": ((present - present.mean(0)) @ kind_share, 0.08),
        "presence": (speaking - speaking.mean(0), 0.15 / np.sqrt(len(agents))),
        "case": (ran / runs[:, None], 0.15),
        "all that does not add up": (np.eye(len(plans)), 0.04),
        "level": (np.ones((len(plans), 1)), 0.3),
    }
    designs, guesses = zip(*blocks.values(), strict=True)
    model = Regression(designs, np.nanmean(adjusted, axis=1), runs, [*guesses, 0.3])
    seed = int(evaluator.dice.integers(1 << 31))
    fitted = model.mcmc(evaluator.settings.mcmc_samples, draws, seed) if use_mcmc else model.approximate(draws, seed)

    own, by_sender, by_kind, by_presence = fitted.draws[:4]
    of_edges = own + by_sender @ sender_share.T + by_kind @ kind_share.T
    of_agents = by_presence + of_edges @ sender
    return Worth(
        dict(zip(edges, of_edges.T, strict=True)),
        dict(zip(agents, of_agents.T, strict=True)),
        dict(zip(agents, by_presence.T, strict=True)),
        fitted.diagnostics,
    )
