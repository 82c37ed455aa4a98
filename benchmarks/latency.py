"""The time that one answer takes: above the floor on an instant endpoint, and above its critical path on a slow one."""

import asyncio
import time
from contextlib import AsyncExitStack
from statistics import median
from typing import Any

import aiohttp

from beam_ray import AgentGraph, BEAMConfig
from beam_ray.actors.cluster import connected
from beam_ray.team.plan import Plan
from benchmarks import rivals
from benchmarks.endpoint import endpoint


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


async def added(url: str) -> None:
    async with AsyncExitStack() as stack:
        ready = await stacks(stack, url, rivals.team(url))
        times: dict[str, list[float]] = {name: [] for name in ready}
        for _ in range(10):
            for name, answer in ready.items():
                times[name] += [(await timed(answer, "What is 1 + 7?"))[0] for _ in range(20)]
    above = {name: 1000 * (median(taken) - median(times["bare aiohttp"])) for name, taken in times.items()}
    print("Added to an answer of 11 calls in a row (target: 1 times LangGraph on Ray, 0.5 locally)")
    for name in list(ready)[:3]:
        print(f"  {name:14}{above[name]:6.1f} ms{above[name] / above['LangGraph']:7.2f}")


async def uneven(url: str) -> None:
    config = rivals.team(url, rounds=3, concurrency=2000, topology="random")
    plan = rivals.plan_of(config)
    print(f"Time over the critical path, {len(plan.turns)} calls, median 200 ms, sigma 1 (target: within 5%)")
    async with AsyncExitStack() as stack:
        for name, answer in (await stacks(stack, url, config)).items():
            excess = []
            for width, count in (1, 5), (100, 300):
                runs = await rivals.in_flight(width, ["What is 1 + 7?"] * count, lambda task: timed(answer, task))  # noqa: B023
                excess.append(sum(taken for taken, _ in runs) / sum(critical_path(plan, r) for _, r in runs) - 1)
            print(f"  {name:14}{excess[0]:+7.1%} alone{excess[1]:+9.1%} with 100 in flight", flush=True)


def main() -> None:
    with connected():
        with endpoint() as url:
            asyncio.run(added(url))
        with endpoint(0.2, sigma=1) as url:
            asyncio.run(uneven(url))


if __name__ == "__main__":
    main()
