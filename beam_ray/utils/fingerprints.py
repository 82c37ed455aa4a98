"""Telling whether the user's Python part is still the one whose replies were stored."""

from __future__ import annotations

import hashlib
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

MOST_PARTS, MOST_DEPTH = 100_000, 8


def fingerprint(thing: Any) -> str:
    """A hash of its module's source, and of the values that it carries: bound arguments, a closure, attributes."""
    digest, waiting = hashlib.sha256(), deque([(thing, 0)])
    seen: dict[int, Any] = {}
    while waiting and len(seen) < MOST_PARTS:
        part, depth = waiting.popleft()
        if part is None or isinstance(part, str | bytes | int | float):
            digest.update(ascii(part).encode() + b",")
        elif id(part) not in seen and depth < MOST_DEPTH:
            seen[id(part)] = part  # kept, so that its id is not used again
            waiting += [(inner, depth + 1) for inner in (type(part).__name__, *_inside(part))]
    return digest.hexdigest()


def _inside(part: Any) -> Iterable[Any]:
    if isinstance(part, type):
        methods = [] if _source(part) else [value for value in vars(part).values() if isinstance(value, FunctionType)]
        return part.__qualname__, _source(part), *methods
    if isinstance(part, FunctionType):
        cells = []
        for cell in part.__closure__ or ():
            with suppress(ValueError):  # not yet filled
                cells.append(_settled(cell.cell_contents))
        # Where a name does not pin the code down, as for a lambda or in a notebook, the code itself does.
        code = None if (source := _source(part)) and "<" not in part.__qualname__ else part.__code__
        return part.__qualname__, source, code, part.__defaults__, part.__kwdefaults__, *cells
    if isinstance(part, CodeType):
        return part.co_code, part.co_names, part.co_consts
    if isinstance(part, MethodType):
        return part.__func__, part.__self__
    if isinstance(part, partial):
        return part.func, part.args, part.keywords
    if isinstance(part, ModuleType):
        return (part.__name__,)
    if isinstance(part, Mapping):
        return [each for item in list(part.items()) for each in item]
    if isinstance(part, list | tuple):
        return part
    if isinstance(part, set | frozenset):
        return sorted(map(str, part))
    if callable(own := getattr(part, "fingerprint", None)):  # a workflow is more than one module's code
        return (str(own()),)
    # Apart from text, private attributes are mostly connections and caches, which differ from run to run.
    attributes = getattr(part, "__dict__", {}).items()
    public = {name: value for name, value in attributes if not name.startswith("_") or isinstance(value, str)}
    shown = public or (None if " at 0x" in (text := repr(part)) else text)
    return type(part), shown, getattr(part, "__wrapped__", None)


def _settled(value: Any) -> Any:
    """What a closure can change is mostly a counter or a log, so of such a thing only its kind and its texts count."""
    if value is None or callable(value) or isinstance(value, str | bytes | int | float | tuple | frozenset):
        return value
    fields = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    return type(value), [text for text in fields.values() if isinstance(text, str)]


def _source(named: type | FunctionType) -> str:
    try:
        return inspect.getsource(sys.modules[named.__module__])
    except (KeyError, OSError, TypeError):  # a notebook or a built-in has no file
        return ""
