"""One attempt at a step, for each kind of handler."""

from __future__ import annotations

import asyncio
import copy
import inspect
from collections.abc import Callable
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Protocol

from beam_ray.api.graph import AgentGraph
from beam_ray.api.runtime import on_ray, prepare
from beam_ray.core.errors import CallFailed, InputError
from beam_ray.core.messages import Reply
from beam_ray.programs.team.config import BEAMConfig
from beam_ray.programs.team.node import AgentNode
from beam_ray.programs.team.storage import plan_to_json
from beam_ray.utils.fingerprints import fingerprint
from beam_ray.workflow.blocks import Step, code_of
from beam_ray.workflow.log import StepLog
from beam_ray.workflow.threads import in_own_thread

if TYPE_CHECKING:
    from beam_ray.actors.steps import RemoteStep
    from beam_ray.workflow.execution import Execution


class Action(Protocol):
    def prepare(self, remote: bool) -> None:
        """Refuse what cannot work, before the first step runs."""

    async def attempt(self, params: dict[str, Any] | None, run: Execution, entry: StepLog, clock: Clock) -> Any:
        """Without `params` of its own, an agent, a team or a workflow gets the run's inputs."""

    def identity(self) -> Any:
        """All that decides its output, apart from the parameters."""

    def close(self) -> None: ...


class Clock:
    """An attempt's time limit. It starts when the work does, so a wait for a Ray worker is not counted."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds, self._limit = seconds, asyncio.timeout(None)

    def start(self) -> None:
        if self._seconds:
            self._limit.reschedule(asyncio.get_running_loop().time() + self._seconds)

    async def __aenter__(self) -> Clock:
        await self._limit.__aenter__()
        return self

    async def __aexit__(self, *ending: Any) -> None:
        try:
            await self._limit.__aexit__(*ending)
        except TimeoutError:
            raise TimeoutError(f"it took longer than its timeout of {self._seconds:g} s") from None


def action_for(step: Step) -> Action:
    handler = step.handler
    if isinstance(handler, AgentGraph):
        return AskTeam(handler, step, is_ours=False)
    if isinstance(handler, str | PathLike):
        return AskTeam(AgentGraph.load(str(handler)), step)
    if isinstance(handler, BEAMConfig):
        return AskTeam(AgentGraph(handler), step)
    if isinstance(handler, AgentNode):
        alone = AgentGraph(BEAMConfig(decision_method="direct"))
        alone.add_node(copy.copy(handler))
        return AskTeam(alone, step)
    return CallFunction(step)


class Function:
    """The user's code behind one async call: a function, or an object or a class with a `handler`."""

    def __init__(self, handler: Any) -> None:
        is_class = isinstance(handler, type) and hasattr(handler, "handler")
        self.code = partial(_make_and_call, handler) if is_class else code_of(handler)
        self._is_async = inspect.iscoroutinefunction(self.code)

    async def __call__(self, /, *args: Any, **params: Any) -> Any:
        work: Callable[[], Any] = partial(self.code, *args, **params)
        try:
            result = work() if self._is_async else await in_own_thread(work)
            return await result if inspect.isawaitable(result) else result
        except SystemExit as error:  # it would end the loop that all runs share
            raise RuntimeError(f"it called sys.exit({error.code!r})") from error
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise RuntimeError("something that it waited for was cancelled") from error


def _make_and_call(kind: type, /, *args: Any, **params: Any) -> Any:
    return kind().handler(*args, **params)


class CallFunction:
    def __init__(self, step: Step) -> None:
        self._step, self._function = step, Function(step.handler)
        self._remote: RemoteStep | None = None
        if not callable(self._function.code):
            raise InputError(
                f"a {type(step.handler).__name__} cannot be run. Pass a function, an object with a handler method, "
                "an AgentNode, an AgentGraph, the path of a team file or a Workflow."
            )
        try:
            signature = inspect.signature(self._function.code, follow_wrapped=False)
            signature.bind(**step.params or {})
        except ValueError:  # a built-in need not have a signature
            pass
        except TypeError as error:
            raise InputError(f"its parameters do not fit its function, which gets them by name: {error}.") from None

    def prepare(self, remote: bool) -> None:
        if remote and not self._remote:
            from beam_ray.actors.steps import RemoteStep

            self._remote = RemoteStep(self._step.id, self._function, self._step.track, self._step.ray_options)

    async def attempt(self, params: dict[str, Any] | None, run: Execution, entry: StepLog, clock: Clock) -> Any:
        if run.remote:
            assert self._remote
            result = await self._remote.call(params or {}, clock.start)
        else:
            clock.start()
            result = await self._function(**params or {})
        if isinstance(result, Reply):
            run.count(entry, result.prompt_tokens, result.completion_tokens)
            return result.text
        return result

    def identity(self) -> Any:
        return self._step.handler

    def close(self) -> None:
        self._remote = None


class AskTeam:
    """It keeps its graph, so that all runs share one gate and one set of actors."""

    def __init__(self, graph: AgentGraph, step: Step, is_ours: bool = True) -> None:
        self._graph, self._is_ours = graph, is_ours
        self._at_home: AgentGraph | None = None
        team = graph.team
        if step.params is not None:
            team.check_inputs(step.params)

    def prepare(self, remote: bool) -> None:
        team = self._graph_for(remote).team
        prepare(team.speakers(team.plan))

    async def attempt(self, params: dict[str, Any] | None, run: Execution, entry: StepLog, clock: Clock) -> Any:
        clock.start()
        try:
            answer = await self._graph_for(run.remote).aanswer(run.context.inputs if params is None else params)
        except CallFailed as error:
            run.count(entry, *(error.billed or (0, 0))[:2])
            raise
        for turn in answer.turns:
            run.count(entry, turn.reply.prompt_tokens, turn.reply.completion_tokens)
        return answer.output

    def _graph_for(self, remote: bool) -> AgentGraph:
        """A graph that names no runtime follows the run, which may be local although the process is on Ray."""
        if remote or self._graph.runtime or not on_ray(None):
            return self._graph
        if not self._at_home or self._at_home.team != self._graph.team:
            self._at_home = AgentGraph.of(self._graph.team, "local")
        return self._at_home

    def identity(self) -> Any:
        team = self._graph.team
        scorer = team.scorer and team.scorer.extract and fingerprint(team.scorer.extract)
        return [node.signature for node in team.nodes], plan_to_json(team.plan, [n.id for n in team.members]), scorer

    def close(self) -> None:
        if self._is_ours:
            self._graph.close()
