"""Mistakes are found when a workflow is defined, and inputs and outputs are checked when it runs."""

import functools
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from beam_ray import InputError
from beam_ray.workflow import Continue, Workflow, WorkflowFailed, branch, parallel, ref, sequence, step


async def echo(value=None):
    return value


def s(id, reads=None, **options):
    return step(id, echo, {"value": reads and ref(reads)}, **options)


def either(yes, no, **options):
    return branch(ref("input.go"), {True: yes, False: no}, **options)


class Order(BaseModel):
    amount: int = 1


MISTAKES = {
    "'a' is used twice": lambda: sequence(s("a"), either(s("b"), s("a"))),
    "'b' is used twice": lambda: sequence(s("b"), either(None, None, id="b")),
    "a refers to b, which cannot have run": lambda: sequence(s("a", "b"), s("b")),
    "a refers to a, which cannot have run": lambda: s("a", "a.x"),
    "b refers to a, .* list it in dependencies": lambda: parallel(s("a"), s("b", "a")),
    "b needs a, .* another arm": lambda: either(s("a"), s("b", "a")),
    "a needs b, .* another arm": lambda: either(s("a", dependencies=["b"]), s("b")),
    "refers to c, which cannot have run": lambda: branch(ref("c"), {1: s("c")}),
    "a refers to 'typo'": lambda: s("a", fallback=Continue(ref("typo", default=0))),
    "c refers to b, which cannot have run": lambda: parallel(s("b"), s("c", fallback=Continue([ref("b", default=0)]))),
    "cycle: . -> . -> .,": lambda: parallel(s("a", dependencies=["b"]), s("b", dependencies=["a"])),
    "cycle: . -> . -> . -> .,": lambda: sequence(s("a", dependencies=["c"]), s("b"), s("c")),
    "cycle: a -> a": lambda: s("a", dependencies=["a"]),
    "depends on 'fech'.* Did you mean fetch": lambda: sequence(s("fetch"), s("b", dependencies=["fech"])),
    "refers to 'fech'.* Did you mean fetch": lambda: sequence(s("fetch"), s("b", "fech.x")),
    "write 'input.zzz'": lambda: step("a", echo, {"value": [{"deep": ref("zzz")}]}),
    "input.amont, .* Did you mean amount": lambda: s("a", "input.amont"),
    "step a: its parameters do not fit": lambda: step("a", echo, {"valeu": 1}),
    "step a: a int cannot be run": lambda: step("a", 7),
    "step a: .*no-team.json": lambda: step("a", "no-team.json"),
    "Wrap it in step": lambda: sequence(echo),
    "Unpack it": lambda: parallel([s("a")]),
    "cannot be an id": lambda: s("a.b"),
    "names joined by dots": lambda: ref("a..b"),
    "retries must be": lambda: s("a", retries=-1),
    "timeout must be": lambda: s("a", timeout="5"),
    r"pass Continue\(value\)": lambda: s("a", fallback=0),
    "cannot set max_retries": lambda: s("a", ray_options={"max_retries": 3}),
    "nested more than 100": lambda: functools.reduce(lambda inner, _: sequence(inner), range(5000), s("a")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_at_definition(message):
    class Inputs(Order):
        go: bool

    with pytest.raises(InputError, match=message):
        Workflow("w", MISTAKES[message](), input_schema=Inputs)


def test_defaults_and_units():
    plain = s("a")
    assert (plain.timeout, plain.retries, plain.backoff, plain.dependencies) == (300, 0, 1.0, ())
    assert (plain.track, plain.store_io, plain.fallback) == (False, False, None)
    timed = s("a", timeout=timedelta(minutes=1), retry_backoff=timedelta(seconds=2))
    assert (timed.timeout, timed.backoff) == (60, 2)


JSON_ORDER = {"type": "object", "properties": {"amount": {"type": "integer"}}}


@pytest.mark.parametrize("schema", [Order, JSON_ORDER])
def test_schemas_are_enforced(schema):
    body = s("a", "input.amount")
    with pytest.raises(InputError, match=r"workflow w: input\.amount: "):
        Workflow("w", body, input_schema=schema).run({"amount": "many"}, runtime="local")
    checked = Workflow("w", body, output={"amount": ref("a")}, output_schema=schema, runtime="local")
    assert dict(checked.run({"amount": 3}).output) == {"amount": 3}
    with pytest.raises(WorkflowFailed, match=r"output\.amount: ") as failure:
        checked.run({"amount": "many"})
    assert (failure.value.log.status, failure.value.outputs) == ("failed", {"a": "many"})


class Basket(BaseModel):
    raw: str
    orders: list[Order | None]


@pytest.mark.parametrize("reply", ['{"amount": 3}', 'Here you are:\n```json\n{"amount": 3}\n```\nAnything else?'])
def test_a_json_reply_is_parsed_where_a_schema_wants_data(reply):
    def output(body=None, **options):
        body = sequence(s("a", "input.reply"), *filter(None, [body]))
        return Workflow("w", body, **options).run({"reply": reply}, runtime="local").output

    assert output(output_schema=Order) == Order(amount=3)
    assert output(output_schema=JSON_ORDER) == {"amount": 3}
    assert output(output_schema={"type": "string"}) == reply
    basket, expected = {"raw": ref("a"), "orders": [ref("a")]}, Basket(raw=reply, orders=[Order(amount=3)])
    assert output(output=basket, output_schema=Basket) == expected
    assert output(step("b", Workflow("inner", s("c", "orders.0.amount"), input_schema=Basket), basket)) == 3
    with pytest.raises(WorkflowFailed, match=r"output\.raw: Field required"):
        output(output_schema=Basket)


def test_a_model_converts_inputs_and_fills_in_defaults():
    workflow = Workflow("w", s("a", "amount"), input_schema=Order, runtime="local")
    assert [workflow.run(inputs).output for inputs in ({}, {"amount": "4"}, Order(amount=5))] == [1, 4, 5]


def test_a_broken_schema_is_refused_and_an_outside_one_is_not_fetched(tmp_path):
    (outside := tmp_path / "schema.json").write_text("{}")
    with pytest.raises(InputError, match=r"input_schema\.type"):
        Workflow("w", s("a"), input_schema={"type": "objekt"})
    with pytest.raises(InputError, match=r"\$defs"):
        Workflow("w", s("a"), input_schema={"$ref": outside.as_uri()}).run(runtime="local")


SHAPES = st.recursive(
    st.none(), lambda inner: st.tuples(st.sampled_from("spb"), st.lists(inner, min_size=2, max_size=3)), max_leaves=9
)


@given(SHAPES, st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=3), st.sets(st.integers(0, 8)))
def test_whatever_is_accepted_ends_and_keeps_its_order(shape, waits, broken):
    ran, numbers = [], iter(range(99))

    def work(number):
        ran.append(number)
        assert number not in broken

    def build(shape):
        if shape is None:
            n = next(numbers)
            return step(f"s{n}", work, {"number": n}, dependencies=[f"s{b}" for a, b in waits if a == n])
        kind, children = shape[0], [build(child) for child in shape[1]]
        if kind == "b":
            return branch(lambda _: 1, dict(enumerate(children)))
        return (sequence if kind == "s" else parallel)(*children)

    try:
        log = Workflow("w", build(shape)).run(runtime="local").log
    except InputError:
        assert waits
        return
    except WorkflowFailed as failure:
        log = failure.log
    assert (log.status == "failed") == bool(broken & set(ran))
    assert len(ran) == len(set(ran))
    for number in range(next(numbers)):
        expected = "skipped" if number not in ran else "failed" if number in broken else "completed"
        assert log.steps[f"s{number}"].status == expected
    for later, earlier in waits:
        if later in ran and earlier in ran:
            assert ran.index(earlier) < ran.index(later)
            assert earlier not in broken
