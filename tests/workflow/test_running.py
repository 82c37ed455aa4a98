"""Steps, their options and the log. What depends on where a step runs is tested on both runtimes."""

import asyncio
import json
import os
import pickle
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from beam_ray import AgentNode, InputError
from beam_ray.workflow import Continue, Stop, Workflow, WorkflowFailed, branch, parallel, ref, sequence, step
from tests.waiting import until


def run(body, inputs=None, runtime="local", **options):
    return Workflow("w", body, **options).run(inputs, runtime=runtime)


def failure_of(*arguments, **options):
    with pytest.raises(WorkflowFailed) as failure:
        run(*arguments, **options)
    return failure.value


def statuses(log):
    return {name: entry.status for name, entry in log.steps.items()}


def give(id, value, **options):
    return step(id, lambda value: value, {"value": value}, **options)


def fail(id, **options):
    return step(id, lambda: 1 / 0, **options)


def test_each_kind_of_handler_runs_where_the_runtime_says(runtime):
    async def later():
        return os.getpid()

    class Handler:
        def __init__(self):
            self.pid = os.getpid()

        async def handler(self):
            return os.getpid()

    inner = Workflow("inner", step("pid", os.getpid))
    kinds = {"sync": os.getpid, "async": later, "object": Handler(), "class": Handler, "workflow": inner}
    result = run(sequence(*(step(name, kind) for name, kind in kinds.items())), runtime=runtime)
    assert [pid == os.getpid() for pid in result.outputs.values()] == [runtime == "local"] * 5
    assert statuses(result.log.steps["workflow"].log) == {"pid": "completed"}


def test_a_connected_process_uses_ray_by_default(ray_cluster):
    assert run(step("pid", os.getpid), runtime=None).output != os.getpid()


def test_paths_reach_into_dicts_lists_attributes_and_json():
    data = {"rows": [{"z": 3 + 4j}], 7: "seven", "reply": '```json\n{"ok": true}\n```'}
    wanted = [ref("a.rows.0.z.imag"), {"n": ref("a.7")}, ref("a.reply.ok"), ref("a.no", default=0), "a", "{a}"]
    body = sequence(give("a", ref("input.data")), give("b", wanted))
    assert run(body, {"data": data}).output == [4.0, {"n": "seven"}, True, 0, "a", "{a}"]
    for path in ("a.rows.1", "a.rows.count", "a.rows.0.z.__class__", "a.7.upper"):
        failure = failure_of(sequence(give("a", data), give("b", ref(path), retries=5)))
        assert f"{path}: there is no" in str(failure)
        assert failure.log.steps["b"].attempts == 0


def risk_in(reply):
    return sequence(give("judge", reply), give("risk", ref("judge.risk", default="low")))


def test_json_is_found_in_prose_and_the_default_is_only_for_a_field_that_it_lacks():
    assert (
        run(risk_in('As [1] says {roughly}:\n```json\n{"risk": "high", "why": {"a": 1}}\n```\nBye.')).output == "high"
    )
    assert run(risk_in('I say {"risk": "high"}. Again: {"risk": "high"}')).output == "high"
    assert run(risk_in('I say {"mood": "calm"}.')).output == "low"


@pytest.mark.parametrize(
    "reply", ["The risk is high.", "42", '{"risk": "high", "why": {"a": 1}, "mo', 'Not {"risk": 0} but {"risk": 9}']
)
def test_a_reply_that_cannot_be_read_does_not_pass_for_the_default(reply):
    assert "judge.risk: there is no 'risk' in this text" in str(failure_of(risk_in(reply)))


@pytest.mark.parametrize(
    "reader",
    [
        fail("b", fallback=lambda error, context: Continue(context.get("a", 0))),
        fail("b", fallback=lambda error, context: Continue(ref("a", default=0))),
        branch(lambda context: context.get("a", 0), dict.fromkeys([0, 7]), id="b"),
    ],
)
@pytest.mark.parametrize("delays", [(0, 0.02), (0.02, 0)])
def test_code_that_reads_a_parallel_sibling_fails_whichever_ends_first(reader, delays):
    sibling, pause = (step(id, asyncio.sleep, {"delay": d, "result": 7}) for id, d in zip("ap", delays, strict=True))
    assert "b refers to a, which cannot have run" in str(failure_of(parallel(sibling, sequence(pause, reader))))


def test_a_fallback_sees_exactly_the_steps_before_it():
    slow = step("slow", asyncio.sleep, {"delay": 0.02, "result": 7})
    untaken = branch(lambda _: 0, {0: None, 1: give("never", 1, dependencies=["slow"])})
    reader = fail("b", fallback=lambda error, context: Continue(dict(context)))
    assert run(parallel(give("sibling", 1), slow, sequence(untaken, reader))).output["b"] == {"input": {}, "slow": 7}
    misspelt = fail("b", fallback=lambda error, context: Continue(ref("slo", default=0)))
    assert "Did you mean slow?" in str(failure_of(sequence(slow, misspelt)))


def test_branches():
    choice = branch(ref("input.n"), {1: give("one", "I"), 2: give("two", "II"), 0: None}, id="choice")
    body = sequence(choice, give("after", [ref("choice"), ref("one", default=None)]))
    assert [run(body, {"n": n}).output for n in (1, 2, 0)] == [["I", "I"], ["II", None], [None, None]]
    failure = failure_of(body, {"n": 3})
    assert "its condition gave 3, and its arms are 1, 2, 0" in str(failure)
    assert statuses(failure.log) == {"choice": "failed", "one": "skipped", "two": "skipped", "after": "skipped"}
    assert "the step one has not run" in str(failure_of(sequence(choice, give("b", ref("one"))), {"n": 2}))

    async def condition(context):
        return context["n"]

    assert run(branch(condition, {1: None}, otherwise=give("other", "?")), {"n": 9}).output == "?"


def test_retries_are_attempts_beyond_the_first(runtime, tmp_path):
    def flaky(path, failures):
        with path.open("a") as file:
            file.write("x")
        if len(path.read_text()) <= failures:
            raise ConnectionError("not yet")

    def flaky_step(failures):
        return step("a", flaky, {"path": tmp_path / str(failures), "failures": failures}, retries=2, retry_backoff=30)

    entry = run(flaky_step(2), runtime=runtime).log.steps["a"]
    assert (entry.status, entry.attempts, entry.error, len(entry.errors)) == ("completed", 3, None, 2)
    assert entry.seconds >= 0.06
    failure = failure_of(flaky_step(9), runtime=runtime)
    assert str(failure) == "workflow w: step a failed after 3 attempts: ConnectionError: not yet"
    assert isinstance(failure.__cause__, ConnectionError)
    assert (tmp_path / "9").read_text() == "xxx"


def test_ray_adds_no_attempts_when_a_worker_dies(ray_cluster, tmp_path):
    def crash(path):
        with path.open("a") as file:
            file.write("x")
        os._exit(1)

    failure = failure_of(step("a", crash, {"path": tmp_path / "n"}, retries=1, retry_backoff=0), runtime="ray")
    assert "its Ray worker died" in str(failure)
    assert (tmp_path / "n").read_text() == "xx"


def test_what_cannot_be_pickled_is_named(ray_cluster):
    lock, ran = threading.Lock(), []
    body = sequence(branch(ran.append, {None: None}), step("locked", lambda: lock))
    with pytest.raises(InputError, match="step locked: its handler cannot be sent"):
        run(body, runtime="ray")
    assert not ran
    assert "cannot be carried" in str(failure_of(step("a", lambda: threading.Lock()), runtime="ray"))

    def refuse():
        raise ValueError("held", threading.Lock())

    assert "ValueError: ('held'" in str(failure_of(step("a", refuse), runtime="ray"))


def test_a_timeout_stops_the_wait_for_a_step_that_blocks(runtime):
    failure = failure_of(step("a", lambda: threading.Event().wait(), timeout=0.05), runtime=runtime)
    assert isinstance(failure.__cause__, TimeoutError)
    assert "timeout of 0.05 s" in failure.log.steps["a"].error


@pytest.mark.parametrize("kind", ["function", "workflow", "agent"])
def test_a_sync_step_that_may_yet_complete_is_not_run_again(kind):
    release, begun, charges = threading.Event(), [], []

    def charge(state=None, task=None):
        begun.append(True)
        charges.append(release.wait())

    handlers = {"workflow": Workflow("inner", parallel(step("b", charge))), "agent": AgentNode(execute_fn=charge)}
    failure = failure_of(step("a", handlers.get(kind, charge), {"task": "t"}, timeout=0.2, retries=2, retry_backoff=0))
    release.set()
    until(lambda: charges)
    assert (begun, charges) == ([True], [True])
    assert isinstance(failure.__cause__, TimeoutError) and "cannot be stopped" in str(failure)


def test_a_sync_step_that_timed_out_and_then_failed_is_run_again():
    release = threading.Event()

    def fetch():
        if not release.is_set():
            release.wait()
            raise ConnectionError
        return "fetched"

    def on_step(entry):
        if entry.status == "retrying":
            release.set()

    workflow = Workflow("w", step("a", fetch, timeout=0.2, retries=1, retry_backoff=500, track=True))
    assert workflow.run(runtime="local", on_step=on_step).output == "fetched"


def test_a_step_that_blocks_times_out_under_a_debugger_too():
    program = """
import threading
from beam_ray.workflow import Continue, Workflow, step

def trace(*_):
    return trace

threading.settrace(trace)
hang = step("a", lambda: threading.Event().wait(), timeout=0.05, fallback=Continue("gave up"))
print(Workflow("w", hang).run().output)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=30) == "gave up\n"


def test_a_failed_attempt_changes_nothing_for_the_next_one_or_the_fallback(runtime):
    def spoil(order):
        order["cart"].items.append("gift")
        raise ValueError(order["cart"].items)

    order = {"cart": SimpleNamespace(items=["lamp"]), "lock": threading.Lock() if runtime == "local" else None}
    options = {"retries": 1, "retry_backoff": 0, "fallback": Continue(ref("input.order.cart.items"))}
    result = run(step("a", spoil, {"order": ref("input.order")}, **options), {"order": order}, runtime)
    assert (result.log.steps["a"].errors, result.output) == (["ValueError: ['lamp', 'gift']"] * 2, ["lamp"])


def test_an_exception_that_cannot_be_pickled_keeps_its_class(runtime):
    class Declined(ConnectionError):
        def __init__(self, *, code):
            super().__init__(code, "declined")
            self.code, self.session = code, threading.Lock()

    class Late(Exception):
        def __init__(self, days):
            super().__init__(f"{days} days late")

    def throw(make):
        raise make()

    makers = [lambda: Declined(code=51), lambda: Late(3), lambda: ExceptionGroup("both", [Declined(code=5)])]
    keep = {"fallback": lambda error, context: Continue(error)}
    body = sequence(*(step(f"s{n}", throw, {"make": make}, **keep) for n, make in enumerate(makers)))
    declined, late, group = run(body, runtime=runtime).outputs.values()
    assert (type(declined), declined.code, declined.errno) == (Declined, 51, 51)
    assert (type(late), str(late)) == (Late, "3 days late")
    assert [type(inner) for inner in group.exceptions] == [Declined]


def test_a_step_that_hangs_does_not_keep_the_program_alive():
    program = """
import sys, time
from beam_ray.workflow import Continue, Workflow, step
hang = step("a", lambda: time.sleep(999), timeout=0.01, fallback=Continue("gave up"))
print(Workflow("w", hang).run().output, {"ray", "torch"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60) == "gave up set()\n"


def test_fallbacks(runtime):
    def excuse(error, context):
        return Continue([type(error).__name__, context["n"]])

    result = run(sequence(fail("a", fallback=excuse), give("b", ref("a"))), {"n": 1}, runtime)
    assert result.output == ["ZeroDivisionError", 1]
    assert (result.log.steps["a"].status, result.log.steps["a"].error[:17]) == ("recovered", "ZeroDivisionError")


@pytest.mark.parametrize(
    ("fallback", "message"),
    [
        (lambda error, context: Stop("no market"), "no market"),
        (lambda error, context: 5, "must return Continue"),
        (lambda error, context: [].pop(), "failed too, with IndexError"),
    ],
)
def test_a_fallback_that_does_not_continue_stops(fallback, message):
    failure = failure_of(sequence(fail("a", fallback=fallback), give("b", 1)))
    assert message in str(failure)
    assert "ZeroDivisionError" in str(failure)
    assert statuses(failure.log) == {"a": "failed", "b": "skipped"}


def test_a_failure_waits_for_slow_siblings_and_keeps_their_results(runtime):
    slow = step("slow", lambda: time.sleep(0.2) or "late", store_io=True)
    block = parallel(fail("bad"), sequence(slow, give("next", 2)), give("needy", ref("bad"), dependencies=["bad"]))
    failure = pickle.loads(pickle.dumps(failure_of(sequence(block, give("after", 3)), runtime=runtime)))
    assert (failure.step, failure.outputs) == ("bad", {"slow": "late", "next": 2})
    done = {"slow": "completed", "next": "completed"}
    assert statuses(failure.log) == done | {"bad": "failed", "needy": "skipped", "after": "skipped"}
    assert failure.log.steps["slow"].output == "late"
    assert failure.log.seconds >= failure.log.steps["slow"].seconds >= 0.2


def test_blocking_steps_of_a_wide_block_all_run_at_once():
    barrier = threading.Barrier(300, timeout=60)
    output = run(parallel(*(step(f"s{n}", barrier.wait) for n in range(300)))).output
    assert sorted(output.values()) == list(range(300))


def test_a_dependency_lets_a_step_read_its_sibling():
    block = parallel(give("b", [ref("a")], dependencies=["a"]), step("a", asyncio.sleep, {"delay": 0.01, "result": 1}))
    assert run(block).output == {"a": 1, "b": [1]}


def test_the_log_stores_values_as_they_were_and_only_if_asked():
    grow = step("grow", lambda rows, more: rows.append(more.pop()), {"rows": ref("a"), "more": [{3j}]}, store_io=True)
    workflow = Workflow("w", sequence(give("a", [1], store_io=True), grow, give("quiet", "secret")), runtime="local")
    for _ in range(2):
        log = workflow.run().log
        assert (log.steps["a"].output, log.steps["grow"].inputs) == ([1], {"rows": [1], "more": [{3j}]})
    assert "secret" not in log.to_json()
    assert json.loads(log.to_json())["steps"]["a"]["inputs"] == {"value": [1]}


@pytest.mark.parametrize("is_async", [False, True])
def test_tracked_steps_are_reported_live_and_stay_in_a_reduced_log(is_async):
    heard = []

    async def hear(entry):
        await asyncio.sleep(0)
        heard.append(entry)

    body = sequence(give("a", 1), give("b", 2, track=True), fail("c", track=True, retries=1, retry_backoff=0))
    with pytest.raises(WorkflowFailed) as failure:
        Workflow("w", body, generate_execution_log=False).run(
            runtime="local", on_step=hear if is_async else heard.append
        )
    changes = "b running, b completed, c running, c retrying, c running, c failed"
    assert ", ".join(f"{entry.id} {entry.status}" for entry in heard) == changes
    assert list(failure.value.log.steps) == ["b", "c"]


def test_a_nested_workflow_keeps_its_log_when_it_times_out():
    inner = Workflow("inner", step("wait", asyncio.sleep, {"delay": 999}))
    log = failure_of(step("a", inner, timeout=0.05)).log.steps["a"].log
    assert (log.status, statuses(log)) == ("cancelled", {"wait": "cancelled"})


@pytest.mark.parametrize("leave", [lambda: sys.exit(3), lambda: next(iter([]))])
def test_no_exception_of_a_step_breaks_the_loop(leave):
    assert failure_of(step("a", leave)).step == "a"


def test_runs_are_independent_and_work_inside_a_loop():
    workflow = Workflow("w", sequence(give("a", ref("input.n")), give("b", ref("a"))), runtime="local")

    async def main():
        return [*await asyncio.gather(*(workflow.arun({"n": n}) for n in range(20))), workflow.run({"n": 20})]

    assert [result.output for result in asyncio.run(main())] == list(range(21))
