"""Which step can run before which, checked once, when the workflow is defined."""

from __future__ import annotations

import difflib
from collections.abc import Hashable, Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from beam_ray.core.errors import InputError
from beam_ray.workflow.blocks import Block, Branch, Sequence, Step, walk
from beam_ray.workflow.context import INPUT, Ref, refs_in
from beam_ray.workflow.schema import Schema

Named = Step | Branch


class Outline:
    """The order is a graph of moments: a name stands for the end of its step or branch, and the others have none."""

    def __init__(self, body: Block, output: Any, inputs: Schema) -> None:
        self.names = _names(body)
        self.blocks = {name: block for block, name in self.names.items()}
        self._inputs = inputs
        self._earlier: dict[Hashable, list[Hashable]] = {}
        self._starts: dict[str, Hashable] = {}
        self._arms: dict[str, dict[Branch, int]] = {}
        self._place(body, [], {})
        for block, name in self.names.items():
            for other in block.dependencies if isinstance(block, Step) else ():
                if other not in self.blocks:
                    raise InputError(f"step {name} depends on {other!r}, which is no step.{_hint(other, self.blocks)}")
                self._check_arms(name, other)
                self._earlier[name].append(other)
        self._bits, self._pasts = self._pasts_of_moments()
        self.needs = {name: self._needs(name, block) for block, name in self.names.items()}
        for reference in refs_in(output):
            self._step_of(reference, "output")

    def _place(self, block: Block, after: list[Hashable], arms: dict[Branch, int]) -> list[Hashable]:
        """Add a block that starts after these moments, and return those at which it ends."""
        if isinstance(block, Sequence):
            for child in block.children:
                after = self._place(child, after, arms)
            return after
        start: Hashable
        end: Hashable
        if isinstance(block, Step):
            start = end = block.id
        else:
            start, end = object(), self.names[block] if isinstance(block, Branch) else object()
            self._earlier[end] = [start]
            for number, child in enumerate(block.children):
                inside = arms | {block: number} if isinstance(block, Branch) else arms
                self._earlier[end] += self._place(child, [start], inside)
        self._earlier[start] = list(after)
        if isinstance(end, str):
            self._starts[end], self._arms[end] = start, arms
        return [end]

    def _pasts_of_moments(self) -> tuple[dict[Hashable, int], dict[Hashable, int]]:
        """Each moment's bit, and the set of all moments before it as an integer."""
        try:
            order = list(TopologicalSorter(self._earlier).static_order())
        except CycleError as error:
            cycle = [moment for moment in error.args[1][:-1] if isinstance(moment, str)]
            raise InputError(
                f"there is a cycle: {' -> '.join([*cycle, cycle[0]])}, where each has to end before the next starts. "
                "Remove one of their dependencies, or change their order."
            ) from None
        bits, pasts = {moment: bit for bit, moment in enumerate(order)}, dict.fromkeys(order, 0)
        for moment in order:
            for earlier in self._earlier[moment]:
                pasts[moment] |= pasts[earlier] | 1 << bits[earlier]
        return bits, pasts

    def _needs(self, name: str, block: Named) -> tuple[str, ...]:
        needs = list(block.dependencies) if isinstance(block, Step) else []
        for reference in refs_in(block.params if isinstance(block, Step) else block.condition):
            if other := self._step_of(reference, f"step {name}"):
                self._check_arms(name, other)
                if not self._pasts[self._starts[name]] >> self._bits[other] & 1:
                    raise InputError(
                        f"step {name} refers to {other}, which cannot have run by then. Put {other} before it or, if "
                        "they are in one parallel block, list it in dependencies."
                    )
                needs.append(other)
        return tuple(dict.fromkeys(needs))

    def _step_of(self, reference: Ref, place: str) -> str | None:
        """The step that a reference reads, or None for an input."""
        root, *parts = reference.path.split(".")
        fields = self._inputs.fields
        if root in self.blocks:
            return root
        if root != INPUT and root not in fields:
            cure = _hint(root, [*self.blocks, *fields]) or f" For an input, write '{INPUT}.{reference.path}'."
            raise InputError(f"{place} refers to {root!r}, which is neither a step nor in the input schema.{cure}")
        if root == INPUT and parts and self._inputs.is_closed and parts[0] not in fields:
            raise InputError(
                f"{place} refers to {reference.path}, which the input schema lacks.{_hint(parts[0], fields)}"
            )
        return None

    def _check_arms(self, name: str, other: str) -> None:
        if any(self._arms[other].get(branch, arm) != arm for branch, arm in self._arms[name].items()):
            raise InputError(f"step {name} needs {other}, which cannot have run: it is in another arm of their branch.")


def _names(body: Block) -> dict[Named, str]:
    names: dict[Named, str] = {}
    taken: set[str] = set()
    unnamed = 0
    for block in walk(body):
        if isinstance(block, Named):
            unnamed += block.id is None
            name = names.setdefault(block, block.id or f"(branch {unnamed})")
            if name in taken:
                raise InputError(f"the id {name!r} is used twice. Give each step an id of its own.")
            taken.add(name)
    return names


def _hint(name: Any, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(name), list(known), 1)
    return f" Did you mean {close[0]}?" if close else ""
