"""Stored replies are shared only between Python parts that are the same, and an upgrade loses none."""

import datetime
import inspect
import random
import re
import sys
import threading
from collections import defaultdict, deque
from functools import partial, reduce
from types import SimpleNamespace

import numpy as np
import pytest

import beam_ray
from beam_ray import BEAMConfig, FakeLLM, LLMConfig, match_any, respond_with
from beam_ray.utils import fingerprints
from beam_ray.utils.fingerprints import fingerprint
from beam_ray.workflow import Workflow, step

MODULE = """
def plain(state, stop=("a", "b"), n=1, *, m=None):
    return "4"


class Model:
    def __init__(self, name="m"):
        self.name, self._prompt = name, "p"

    def answer(self, state):
        return "4"


class Stateless:
    def __call__(self, state):
        return "4"
"""


def closing_over(value):
    return lambda state: value


def local_class(value):
    class Model:
        def answer(self):
            return value

    return Model


def in_a_notebook(value, cell="def agent(state): return helper()\ndef helper(): return [VALUE for _ in 'x']"):
    exec(cell, names := {"__name__": "a notebook", "VALUE": value})
    return names["agent"]


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value


MANY = [[] for _ in range(100_000)]
CARRIERS = {
    "list": lambda n: closing_over([n]),
    "number in a dict": lambda n: closing_over({"answer": n}),
    "attribute": lambda n: closing_over(SimpleNamespace(answer=n)),
    "private attribute": lambda n: SimpleNamespace(name="a", _answer=n, _lock=threading.Lock()),
    "slot": Slotted,
    "deep": lambda n: partial(max, reduce(lambda inner, _: [inner], range(30), n)),
    "long": lambda n: partial(max, [*MANY, [n]]),
    "middle of an array": lambda n: partial(max, np.insert(np.zeros(5000), 2500, n)),
    "place in a list": lambda n: partial(max, *([None, [1]] if n == 4 else [[1], None])),
    "one of two, again": lambda n: partial(max, [abs, round, abs if n == 4 else round]),
    "kind in a set": lambda n: closing_over({1 if n == 4 else "1"}),
    "default of a dict": lambda n: closing_over(defaultdict(lambda: n)),
    "seed": lambda n: closing_over(random.Random(n)),
    "deque": lambda n: closing_over(deque([n])),
    "date": lambda n: closing_over(datetime.date(2020, 1, n)),
    "pattern": lambda n: closing_over(re.compile("x" * 300 + str(n))),
    "built-in method": lambda n: {"answer": n}.get,
    "local class": local_class,
    "notebook global": in_a_notebook,
    "notebook class": lambda n: in_a_notebook(n, "class agent: answer = VALUE"),
    "settings": lambda n: closing_over(LLMConfig(max_tokens=n)),
    "price": lambda n: closing_over(LLMConfig(price={"input": 9, "output": 9, "cached_input": n})),
    "model": lambda n: closing_over(FakeLLM([(match_any(), respond_with(str(n)))])),
}


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_part_is_known_by_every_value_that_it_carries(carrier):
    make = CARRIERS[carrier]
    assert fingerprint(make(4)) == fingerprint(make(4)) != fingerprint(make(5))


def test_what_cannot_be_read_whole_matches_nothing(monkeypatch):
    unread = closing_over(n for n in range(3))
    assert fingerprint(unread) != fingerprint(unread)
    monkeypatch.setattr(fingerprints, "MAX_PARTS", 3)
    assert fingerprint([[], [], [], []]) != fingerprint([[], [], [], []])


def test_a_team_that_is_always_wrong_does_not_borrow_the_right_ones_replies():
    def team(answers):
        agents = [{"name": "a", "execute_fn": lambda state: answers[0]}]
        return BEAMConfig(agents=agents, decision_method="direct", scorer="number")

    rows = [{"task": f"q{n}", "answer": "4"} for n in range(30)]
    assert beam_ray.compare(team(["4"]), team(["5"]), rows, runtime="local")["verdict"] == "worse"


def test_keys_are_those_that_earlier_releases_stored(tmp_path, monkeypatch):
    (tmp_path / "parts.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "parts", raising=False)
    parts = __import__("parts")
    things = [
        parts.plain,
        parts.Model,
        (parts.Model, (), {}),
        (parts.Model, ("m",), {"stop": ["a"]}),
        parts.Model().answer,
        parts.Stateless(),
        partial(parts.plain, n=2),
        (parts.Model, (LLMConfig(model_name="m"),), {}),
        (parts.Model, (), {"config": LLMConfig(price={"input": 1, "output": 2}, options={"stop": ["a"]})}),
    ]
    assert " ".join(fingerprint(thing)[:8] for thing in things) == (
        "006660f6 5527e51d 2d8edd3c 11187258 10ff35d1 8602a098 f5ade1cd 30c62e03 93f0732a"
    )


def test_an_upgrade_changes_no_key(monkeypatch):
    def keys():
        flow = Workflow("w", step("a", lambda: 4))
        things = LLMConfig(model_name="m"), FakeLLM([(match_any(), respond_with("4"))]), flow
        return [fingerprint(thing) for thing in things]

    before, source = keys(), inspect.getsource
    monkeypatch.setattr(inspect, "getsource", lambda module: source(module) + "#" * ("beam_ray" in module.__name__))
    assert keys() == before
