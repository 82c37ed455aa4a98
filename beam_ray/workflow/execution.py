"""One run of a workflow. It is plain asyncio, and leaves to each step's action where the work is done."""

from __future__ import annotations

import asyncio
import copy
import inspect
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from beam_ray.core.errors import BeamRayError, BudgetExhausted, EndpointError, InputError
from beam_ray.workflow.actions import Clock, Function
from beam_ray.workflow.blocks import Block, Branch, Continue, Parallel, Sequence, Step, Stop, walk
from beam_ray.workflow.context import Context, NothingThere, Ref
from beam_ray.workflow.log import ExecutionLog, Result, Status, StepLog, WorkflowFailed
from beam_ray.workflow.outline import Named

if TYPE_CHECKING:
    from beam_ray.workflow.workflow import Workflow

Tracker = Callable[[StepLog], object]
HOPELESS = (EndpointError, BudgetExhausted, InputError)  # no further attempt can go better

logger = logging.getLogger("beam_ray.workflow")


class _Halt(Exception):
    """Unwinds the blocks around a step that failed. The failure itself is in the log by then."""


class Execution:
    def __init__(self, workflow: Workflow, inputs: Mapping[str, Any], remote: bool, tracker: Tracker | None) -> None:
        self.remote, self.tracker = remote, tracker
        self.context, self.log = Context(inputs, workflow.outline.blocks), ExecutionLog(workflow.name)
        self._workflow, self._outline = workflow, workflow.outline
        self._ended: dict[str, bool] = {}  # whether those that need this step may go on
        self._endings: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._failures: list[tuple[str | None, str, Exception]] = []  # step, message, cause

    async def run(self) -> Result:
        workflow, log, began = self._workflow, self.log, time.perf_counter()
        try:
            output = self._conclude(await self._block(workflow.body))
        except _Halt:
            step, message, cause = self._failures[0]
            log.status, log.error = "failed", message
            raise WorkflowFailed(f"workflow {workflow.name}: {message}", step, self.context.outputs, log) from cause
        except asyncio.CancelledError:
            log.status = "cancelled"
            for entry in log.steps.values():
                entry.status = "cancelled" if entry.status in ("running", "retrying") else entry.status
            raise
        finally:
            log.seconds = time.perf_counter() - began
            if not workflow.generate_execution_log:
                log.steps = {name: entry for name, entry in log.steps.items() if entry.error or self._is_tracked(name)}
        log.status = "completed"
        return Result(output, self.context.outputs, log)

    def count(self, entry: StepLog, prompt_tokens: int, completion_tokens: int) -> None:
        entry.tokens += prompt_tokens + completion_tokens
        self.log.prompt_tokens += prompt_tokens
        self.log.completion_tokens += completion_tokens

    def _conclude(self, last: Any) -> Any:
        workflow = self._workflow
        try:
            return workflow.outputs.check(last if workflow.output is None else self.context.fill(workflow.output))
        except (NothingThere, InputError) as error:
            message = str(error) if isinstance(error, InputError) else f"output: {error}"
            self._failures.append((None, message, ValueError(message)))  # unlike bad input, another run may pass
            raise _Halt from None

    # Blocks

    async def _block(self, block: Block) -> Any:
        try:
            if isinstance(block, Sequence):
                output = None
                for child in block.children:
                    output = await self._block(child)
                return output
            return await (self._parallel(block) if isinstance(block, Parallel) else self._named(block))
        except _Halt:
            self._skip(block, may_go_on=False)
            raise

    async def _parallel(self, block: Parallel) -> dict[str, Any]:
        children = [asyncio.create_task(self._block(child)) for child in block.children]
        await asyncio.gather(*children, return_exceptions=True)
        for child in children:
            child.result()
        outputs = self.context.outputs
        return {
            inner.id: outputs[inner.id] for inner in walk(block) if isinstance(inner, Named) and inner.id in outputs
        }

    async def _named(self, block: Named) -> Any:
        name = self._outline.names[block]
        for other in self._outline.needs[name]:
            if other not in self._ended:
                await self._endings[other].wait()
            if not self._ended[other]:
                raise _Halt
        entry = self.log.steps[name] = StepLog(name, started_at=time.time())
        began = time.perf_counter()
        try:
            output = await (self._step(block, entry) if isinstance(block, Step) else self._branch(block, entry))
        except Exception as error:
            if not isinstance(error, _Halt):
                entry.error = entry.error or _described(error)
                tried = f" after {entry.attempts} attempts" if entry.attempts > 1 else ""
                self._failures.append((name, f"step {name} failed{tried}: {entry.error}", error))
            entry.seconds = time.perf_counter() - began
            self._end(entry, "failed", may_go_on=False)
            raise _Halt from None
        finally:
            entry.seconds = time.perf_counter() - began
        if block.id:
            self.context.outputs[name] = output
        self._end(entry, "recovered" if entry.error else "completed", may_go_on=True)
        return output

    async def _branch(self, block: Branch, entry: StepLog) -> Any:
        condition, entry.attempts = block.condition, 1
        value = self.context.fill(condition) if isinstance(condition, Ref) else condition(self.context)
        entry.arm = value = await value if inspect.isawaitable(value) else value
        taken = next((arm for key, arm in block.arms.items() if key == value), block.otherwise)
        if taken is None:
            raise BeamRayError(
                f"its condition gave {value!r:.200}, and its arms are {', '.join(map(repr, block.arms))}. "
                "Add an arm for that, or pass otherwise."
            )
        for arm in block.children:
            if arm is not taken:
                self._skip(arm, may_go_on=True)
        return await self._block(taken)

    def _skip(self, block: Block, may_go_on: bool) -> None:
        for inner in walk(block):
            if isinstance(inner, Named) and (name := self._outline.names[inner]) not in self._ended:
                entry = self.log.steps[name] = StepLog(name)
                self._end(entry, "skipped", may_go_on)

    def _end(self, entry: StepLog, status: Status, may_go_on: bool) -> None:
        self._ended[entry.id] = may_go_on
        if entry.id in self._endings:
            self._endings[entry.id].set()
        self._report(entry, status)

    # Steps

    async def _step(self, step: Step, entry: StepLog) -> Any:
        try:
            output = await self._attempts(step, entry)
        except Exception as error:
            if step.fallback is None:
                raise
            output = await self._fall_back(step, entry, error)
        if step.store_io:
            entry.output = _snapshot(output)
        return output

    async def _attempts(self, step: Step, entry: StepLog) -> Any:
        action = self._workflow.actions[step.id]
        while True:
            params = self.context.fill(step.params)
            entry.attempts += 1
            if step.store_io and entry.inputs is None:
                entry.inputs = _snapshot(params or {})
            self._report(entry, "running")
            try:
                async with Clock(step.timeout) as clock:
                    return await action.attempt(params, self, entry, clock)
            except Exception as error:
                entry.errors.append(_described(error))
                cause = error.root_cause if isinstance(error, WorkflowFailed) else error
                if entry.attempts > step.retries or isinstance(cause, HOPELESS):
                    raise
            self._report(entry, "retrying")
            await asyncio.sleep(step.pause)

    async def _fall_back(self, step: Step, entry: StepLog, error: Exception) -> Any:
        entry.error, verdict = _described(error), step.fallback
        if not isinstance(verdict, Continue | Stop):
            try:
                async with Clock(step.timeout) as clock:
                    clock.start()
                    verdict = await Function(verdict)(error, self.context)
            except Exception as failure:
                verdict = Stop(f"its fallback failed too, with {_described(failure)}")
        if isinstance(verdict, Continue):
            return self.context.fill(verdict.value)
        if not isinstance(verdict, Stop):
            verdict = Stop(f"its fallback must return Continue(value) or Stop(reason), and not {verdict!r:.100}")
        entry.error = f"{verdict.reason} ({entry.error})"
        raise error

    def _is_tracked(self, name: str) -> bool:
        return isinstance(block := self._outline.blocks[name], Step) and block.track

    def _report(self, entry: StepLog, status: Status) -> None:
        entry.status = status
        if self._is_tracked(entry.id):
            logger.info("%s, step %s: %s", self.log.workflow, entry.id, status)
            try:
                if self.tracker:
                    self.tracker(copy.copy(entry))
            except Exception:  # watching a run must not change it
                logger.exception("on_step failed")


def _described(error: BaseException) -> str:
    is_ours = isinstance(error, BeamRayError | NothingThere)
    return str(error) if is_ours else f"{type(error).__name__}: {error}".removesuffix(": ")


def _snapshot(value: Any) -> Any:
    """The log shows a value as it was, even if a later step changes it in place."""
    try:
        return copy.deepcopy(value)
    except Exception:  # a connection or a lock
        return value
