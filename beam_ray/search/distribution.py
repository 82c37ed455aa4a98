"""Learnable odds for each connection, each of the decision's inputs and each call."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.nn.functional import logsigmoid

from beam_ray.core.plan import DECISION, Call, Edge, Plan
from beam_ray.programs.team.config import OptimizationConfig

KINDS = ("spatial", "temporal", "decision", "call")
INITIAL_KEEP = 0.7  # for calls and the decision's inputs, which matter more than single messages


def name_of(part: Edge | Call) -> str:
    """The name of a part's logit. The messages from one agent to another share one over all rounds."""
    if isinstance(part, Call):
        return f"call {part.agent}@{part.round}"
    if part.target == DECISION:
        return f"decision {part.source.agent}@{part.source.round}"
    return f"{part.kind} {part.source.agent}>{part.target.agent}"


def _parts(plan: Plan, kind: str) -> list[Any]:
    return sorted(plan.reads) if kind == "call" else [edge for edge in plan.edges if edge.kind == kind]


class EdgeDistribution:
    """A distribution over the parts of a plan. A mask of 0 removes a part for good."""

    def __init__(self, ground: Plan, settings: OptimizationConfig, device: str = "cpu") -> None:
        self.ground, self.temperature, self._device = ground, settings.gumbel_temperature, device
        self.names = {kind: list(dict.fromkeys(map(name_of, _parts(ground, kind)))) for kind in KINDS}
        initial = {"spatial": settings.initial_spatial_probability, "temporal": settings.initial_temporal_probability}
        self.logits = {
            kind: torch.nn.Parameter(torch.full((len(names),), _logit(initial.get(kind, INITIAL_KEEP)), device=device))
            for kind, names in self.names.items()
        }
        self.masks = {kind: torch.ones(len(names), device=device) for kind, names in self.names.items()}
        self._places = {name: place for names in self.names.values() for place, name in enumerate(names)}
        self._layouts: dict[tuple[Plan, str], tuple[list[Any], torch.Tensor]] = {}
        # Noise is drawn on the CPU, so that a seed gives the same plans on every device.
        self._noise = torch.Generator().manual_seed(settings.seed)

    def sample(
        self,
        kinds: Collection[str],
        plan: Plan | None = None,
        temperature: float | None = None,
        threshold: float | None = None,
    ) -> tuple[Plan, torch.Tensor]:
        """What is left of the plan, and the log-probability of that. With a threshold, nothing is left to chance."""
        plan = plan or self.ground
        gone, log_probability = {}, torch.zeros((), device=self._device)
        for kind in KINDS:
            parts, places = self._layout(plan, kind)
            kept = unmasked = self.masks[kind][places] > 0
            if kind in kinds:
                logits = self.logits[kind][places] / (temperature or self.temperature)
                soft = self._gumbel_softmax(logits.detach()) if threshold is None else logits.sigmoid()
                kept = unmasked & (soft > (0.5 if threshold is None else threshold))
                log_probability = log_probability + logsigmoid(torch.where(kept, logits, -logits))[unmasked].sum()
            gone[kind] = [part for part, keep in zip(parts, kept.tolist(), strict=True) if not keep]
        messages = [*gone["spatial"], *gone["temporal"]]
        if not (left := plan.without([*messages, *gone["decision"]], gone["call"])):
            # The decision must read something, so its likeliest input stays.
            inputs = sorted(_parts(plan, "decision"), key=self.scores().__getitem__)
            left = plan.without([*messages, *inputs[:-1]], set(gone["call"]) - {inputs[-1].source})
        return left or plan, log_probability

    def scores(self) -> dict[Edge | Call, float]:
        state = self.state()
        return {part: state[name_of(part)] for kind in KINDS for part in _parts(self.ground, kind)}

    def prune(self, kind: str, rate: float) -> None:
        """Mask this share of what is not yet masked, lowest logit first."""
        unmasked = self.masks[kind].nonzero().flatten()
        lowest = self.logits[kind][unmasked].argsort(stable=True)[: round(rate * len(unmasked))]
        self.masks[kind][unmasked[lowest]] = 0

    def state(self, of: Mapping[str, torch.Tensor] | None = None) -> dict[str, float]:
        """The logits by name, or with `of=masks` the masks."""
        tensors = of or self.logits
        return {
            name: value for kind in KINDS for name, value in zip(self.names[kind], tensors[kind].tolist(), strict=True)
        }

    def restore(self, state: Mapping[str, float], into: Mapping[str, torch.Tensor] | None = None) -> None:
        merged = self.state(into) | dict(state)
        with torch.no_grad():
            for kind, tensor in (into or self.logits).items():
                tensor.copy_(torch.tensor([merged[name] for name in self.names[kind]]))

    def _layout(self, plan: Plan, kind: str) -> tuple[list[Any], torch.Tensor]:
        if (plan, kind) not in self._layouts:
            parts = [part for part in _parts(plan, kind) if name_of(part) in self._places]
            places = torch.tensor(
                [self._places[name_of(part)] for part in parts], dtype=torch.long, device=self._device
            )
            self._layouts[plan, kind] = parts, places
        return self._layouts[plan, kind]

    def _gumbel_softmax(self, logits: torch.Tensor) -> torch.Tensor:
        """The weight on "keep" against "cut". torch's own function cannot take a generator."""
        gumbels = -torch.empty(2, len(logits)).exponential_(generator=self._noise).log().to(self._device)
        return (torch.stack([logits, torch.zeros_like(logits)]) + gumbels).softmax(dim=0)[0]


def _logit(probability: float) -> float:
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(probability / (1 - probability))
