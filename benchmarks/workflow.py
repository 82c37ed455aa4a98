"""The time that a workflow adds to each step, beside LangGraph's for the same graph of steps that do nothing."""

import asyncio
import operator
import statistics
import time
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langgraph.graph import START, StateGraph

from beam_ray.actors.cluster import connected
from beam_ray.workflow import Workflow, parallel, ref, sequence, step

REPEATS = 9


class State(TypedDict):
    total: Annotated[int, operator.add]


def one(state: Any) -> dict[str, int]:
    return {"total": 1}


async def async_one(state: Any) -> dict[str, int]:
    return {"total": 1}


def ours(size: int, is_wide: bool, work: Any, runtime: str = "local") -> Callable[[], int]:
    steps = [step(f"s{n}", work, {"state": ref("input" if is_wide or not n else f"s{n - 1}")}) for n in range(size)]
    workflow = Workflow("benchmark", (parallel if is_wide else sequence)(*steps), runtime=runtime)
    return lambda: sum(output["total"] for output in workflow.run({"total": 0}).outputs.values())


def langgraph(size: int, is_wide: bool, work: Any, inline: bool) -> Callable[[], int]:
    """`invoke` calls a lone sync step in place. `ainvoke` hands it to a thread, as we do for its time-out."""
    builder = StateGraph(State)
    for n in range(size):
        builder.add_node(f"s{n}", work).add_edge(START if is_wide or not n else f"s{n - 1}", f"s{n}")
    graph = builder.compile().with_config(recursion_limit=size + 1)
    if inline:
        return lambda: graph.invoke({"total": 0})["total"]
    return lambda: asyncio.run(graph.ainvoke({"total": 0}))["total"]


def microseconds_per_step(size: int, *runs: Callable[[], int], repeats: int = REPEATS) -> list[float]:
    """Medians. The rivals take turns, and the first turn only warms up."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(repeats + 1):
        for run, taken in zip(runs, times, strict=True):
            began = time.perf_counter()
            assert run() == size
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken[1:]) / size * 1e6 for taken in times]


def main() -> None:
    print(f"{'microseconds per step':34}{'beam-ray':>10}{'LangGraph':>11}{'ratio':>7}")
    for size, is_wide in [(100, False), (1000, False), (200, True)]:
        for kind, work in [("async", async_one), ("sync", one), ("sync, inline", one)]:
            runs = ours(size, is_wide, work), langgraph(size, is_wide, work, "inline" in kind)
            mine, theirs = microseconds_per_step(size, *runs, repeats=REPEATS if size == 100 else 2)
            name = f"{size} {'in parallel' if is_wide else 'in sequence'}, {kind}"
            target = "  (target: 0.33 or less)" if size == 100 else ""
            print(f"{name:34}{mine:10.0f}{theirs:11.0f}{mine / theirs:7.2f}{target}")
    with connected():
        for is_wide in (False, True):
            [mine] = microseconds_per_step(100, ours(100, is_wide, one, "ray"), repeats=3)
            print(f"{'100 on Ray ' + ('in parallel' if is_wide else 'in sequence'):34}{mine:10.0f}")


if __name__ == "__main__":
    main()
