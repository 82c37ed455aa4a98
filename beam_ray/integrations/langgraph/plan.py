"""Which nodes of a graph run."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from beam_ray.core.errors import InputError
from beam_ray.core.plan import Plan
from beam_ray.utils.files import check_format, read_json, write_json

FORMAT, FORMAT_VERSION = "beam-ray skip plan", 2


@dataclass(frozen=True)
class SkipPlan:
    masks: dict[str, bool]  # False for a node that is skipped
    report: dict[str, Any] = field(default_factory=dict, repr=False)

    @property
    def skipped(self) -> list[str]:
        return [name for name, runs in self.masks.items() if not runs]

    def __str__(self) -> str:
        return "\n".join([*self.report.get("summary", ()), *self.report.get("warnings", ())]) or repr(self)

    def save(self, path: str | Path) -> None:
        roles, plan = list(self.masks), Plan(skipped=frozenset(self.skipped))
        saved = {"format": FORMAT, "format_version": FORMAT_VERSION, "roles": roles, "plan": plan.to_json(roles)}
        write_json(path, saved | {"report": self.report})

    @classmethod
    def load(cls, path: str | Path) -> Self:
        saved = read_json(path)
        check_format(path, saved, FORMAT, FORMAT_VERSION)
        masks = saved.get("masks")  # version 1
        if saved["format_version"] > 1:
            try:
                skipped = Plan.from_json(saved["plan"], saved["roles"]).skipped
                masks = {name: name not in skipped for name in saved["roles"]}
            except (LookupError, TypeError, AttributeError, ValueError):
                raise InputError(
                    f"{path}: its plan must list as skipped only names that are among its roles."
                ) from None
        if not isinstance(masks, dict) or not all(isinstance(runs, bool) for runs in masks.values()):
            raise InputError(f"{path}: masks must give true or false for each node.")
        return cls(masks, saved.get("report") or {})
