"""A workflow's step as a Ray task."""

from __future__ import annotations

import asyncio
import traceback
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import ray
from ray import cloudpickle

from beam_ray.actors.shipping import Parcel
from beam_ray.core.errors import BeamRayError, InputError
from beam_ray.utils.loops import PerLoop, run_sync

Function = Callable[..., Coroutine[Any, Any, Any]]

# Steps mostly wait, and one that held a CPU could starve the steps that it waits for. So they reserve none, and this
# bounds the worker processes in its place.
TASKS_PER_CPU, FEWEST_TASKS = 2, 8


def _free_slots() -> asyncio.Semaphore:
    return asyncio.Semaphore(max(FEWEST_TASKS, int(TASKS_PER_CPU * ray.cluster_resources().get("CPU", 0))))


_slots = PerLoop(_free_slots)


@ray.remote(num_cpus=0, max_retries=0)  # the step's own `retries` is the only retry layer
def _attempt(function: Parcel[Function], params: Parcel[dict[str, Any]]) -> Iterator[Any]:
    """Yields once when the step starts, and then its value and its error."""
    work = function.open()(**params.open())
    yield None
    outcome: tuple[Any, Exception | None]
    try:
        outcome = run_sync(work), None
    except Exception as error:
        outcome = None, _portable(error)
    yield outcome


def _portable(error: Exception) -> Exception:
    """The error itself if it survives pickling, with its traceback, which does not, as a note."""
    story = "".join(traceback.format_exception(error))
    try:
        error = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = BeamRayError(f"{type(error).__name__}: {error}")
    error.add_note(f"In its Ray task:\n{story}")
    return error


class RemoteStep:
    def __init__(self, name: str, function: Function, track: bool, options: Mapping[str, Any]) -> None:
        self._function = Parcel(function, "its handler")
        self._options = {"name": name, "enable_task_events": track, **options}
        try:
            _attempt.options(**self._options)
        except (TypeError, ValueError) as error:
            raise InputError(f"ray_options: {error}") from None

    async def call(self, params: dict[str, Any], started: Callable[[], None]) -> Any:
        """One attempt. Cancelling it ends the worker, which is the one way to stop code that blocks."""
        packed = Parcel(params, "one of its parameters")
        async with _slots.get():
            task: Any = _attempt.options(**self._options).remote(self._function, packed)
            try:
                await (await anext(task))
                started()
                value, error = await (await anext(task))
            except asyncio.CancelledError:
                ray.cancel(task, force=True)
                raise
            except ray.exceptions.RayTaskError as failure:
                raise BeamRayError(f"it cannot be carried to or from its Ray task: {failure.cause}") from failure
            except ray.exceptions.WorkerCrashedError as failure:
                raise BeamRayError("its Ray worker died") from failure
        if error is not None:
            raise error
        return value
