"""The time that one answer takes: above the floor on an instant endpoint, and above its critical path on a slow one."""

import asyncio
import gc
import time
from contextlib import AsyncExitStack
from itertools import chain
from statistics import median
from typing import Any

import aiohttp
import ray

from beam_ray import AgentGraph, BEAMConfig
from beam_ray.actors.cluster import connected
from beam_ray.core.plan import Plan
from benchmarks import rivals
from benchmarks.endpoint import endpoint

LATENCY = 0.2


async def stacks(stack: AsyncExitStack, url: str, config: dict[str, Any]) -> dict[str, rivals.Answerer]:
    plan = rivals.plan_of(config)

    def ours(runtime: str) -> rivals.Answerer:
        graph = stack.enter_context(AgentGraph(BEAMConfig(**config), runtime))

        async def answer(task: str) -> list[str]:
            said = {turn.call: turn.reply.text for turn in (await graph.aanswer(task)).turns}
            return [said[call] for call in plan.turns]

        return answer

    session = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
    ready = {"LangGraph": rivals.langgraph(url, plan), "on Ray": ours("ray"), "locally": ours("local")}
    ready["bare aiohttp"] = rivals.bare(url, plan, session)
    await asyncio.gather(*(answer("warm up") for answer in ready.values()))
    gc.freeze()  # or each stack would be paused to scan the libraries of the others
    return ready


async def timed(answer: rivals.Answerer, task: str) -> tuple[float, list[str]]:
    began = time.perf_counter()
    replies = await answer(task)
    return time.perf_counter() - began, replies


def critical_path(plan: Plan, replies: list[str]) -> float:
    """Each reply starts with the time that the endpoint took for it."""
    ends = {}
    for (call, reads), reply in zip(plan.turns.items(), replies, strict=True):
        ends[call] = max((ends[source] for source in reads), default=0.0) + float(reply.split()[1])
    return max(ends.values())


async def added(url: str, topology: str) -> None:
    async with AsyncExitStack() as stack:
        ready = await stacks(stack, url, rivals.team(url, topology=topology))
        times: dict[str, list[float]] = {name: [] for name in ready}
        for _ in range(10):
            for name, answer in ready.items():
                times[name] += [(await timed(answer, "What is 1 + 7?"))[0] for _ in range(20)]
    above = {name: 1000 * (median(taken) - median(times["bare aiohttp"])) for name, taken in times.items()}
    print(f"Added to an answer of 11 calls, {topology} (target: 0.5 times LangGraph locally)")
    for name in list(ready)[:3]:
        print(f"  {name:14}{above[name]:6.1f} ms{above[name] / above['LangGraph']:7.2f}", flush=True)


@ray.remote(num_cpus=0, enable_task_events=False)
class Idle:
    async def answer(self, task: str) -> list[str]:
        return [task]


async def rays_floor() -> None:
    actors = [Idle.remote() for _ in range(6)]
    times = [(await timed(actor.answer.remote, "What is 1 + 7?"))[0] for actor in actors * 200]
    print(f"Ray's own call to an async actor that does nothing: {1000 * median(times):.1f} ms")


async def uneven(url: str) -> None:
    config = rivals.team(url, rounds=3, concurrency=2000, topology="random")
    plan = rivals.plan_of(config)

    async def excess(answer: rivals.Answerer, width: int, spread: float) -> float:
        """Callers start over `spread` seconds. Each asks three times in a row."""

        async def caller(number: int) -> list[tuple[float, list[str]]]:
            await asyncio.sleep(spread * number / width)
            return [await timed(answer, "What is 1 + 7?") for _ in range(3)]

        runs = list(chain(*await asyncio.gather(*map(caller, range(width)))))
        return sum(taken for taken, _ in runs) / sum(critical_path(plan, replies) for _, replies in runs) - 1

    print(f"Time over the critical path, {len(plan.turns)} calls, median {LATENCY} s, sigma 1 (target: within 5%)")
    async with AsyncExitStack() as stack:
        ready = await stacks(stack, url, config)
        for name, answer in ready.items():
            alone, crowded, at_once = (
                await excess(answer, 1, 0),
                await excess(answer, 100, 2),
                await excess(answer, 100, 0),
            )
            print(
                f"  {name:14}{alone:+7.1%} alone{crowded:+9.1%} with 100 in flight{at_once:+9.1%} started at once",
                flush=True,
            )


async def main() -> None:
    with endpoint() as url:
        for topology in ("debate", "full_connected"):
            await added(url, topology)
    await rays_floor()
    with endpoint(LATENCY, sigma=1) as url:
        await uneven(url)


if __name__ == "__main__":
    with connected():
        asyncio.run(main())
