"""Long files, a large store, and a large team."""

import asyncio
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import psutil

from beam_ray import BEAMConfig, LLMRegistry, OptimizationConfig, Reply
from beam_ray.core.messages import Request
from beam_ray.core.trace import Job
from beam_ray.models.ledger import Budget
from beam_ray.programs.team.team import Team
from beam_ray.search.driver import Driver
from benchmarks import rivals
from benchmarks.endpoint import WORKING, endpoint, sums

OUR_PROCESSES = "beam-ray|ray::(Driver|Agent)"


def peak_memory(*arguments: object) -> float:
    """Run `beam-ray`. Returns the most MiB that it and its actors held together, looked at twice a second."""
    peak = 0
    with ThreadPoolExecutor() as threads:
        running = threads.submit(rivals.cli, *arguments)
        while wait([running], timeout=0.5).not_done:
            with suppress(psutil.Error):  # one has just ended
                ours = [p for p in psutil.Process().children(True) if re.match(OUR_PROCESSES, p.name())]
                peak = max(peak, sum(process.memory_info().rss for process in ours))
        running.result()
    return peak / 2**20


def long_files(url: str) -> None:
    print("`beam-ray run`, one call a row (target: time linear, memory flat)")
    for runtime in ("local", "ray"):
        for rows in (10_000, 100_000):
            with tempfile.TemporaryDirectory() as scratch:
                inputs = rivals.write_inputs(
                    Path(scratch), rivals.team(url, 1, 1, decision_method="direct"), sums(rows)
                )
                seconds = []
                for _ in ("first", "resumed"):
                    began = time.monotonic()
                    peak = peak_memory("run", *inputs, "--out", Path(scratch) / "answers.jsonl", "--runtime", runtime)
                    seconds.append((time.monotonic() - began, peak))
            (first, memory), (resumed, _) = seconds
            print(f"  {runtime:6}{rows:8,} rows{first:6.1f} s{memory:5.0f} MiB; resumed from its store{resumed:5.1f} s")


async def large_team(url: str) -> None:
    from beam_ray.search.distribution import PlanDistribution

    team, requests = Team.build(BEAMConfig(**rivals.team(url, 50, 3))), []

    async def record(request: Request) -> Reply:
        requests.append(request.messages)
        return Reply(f"{WORKING}The answer is 8", 1, 1)

    driver = Driver(team, Budget(), attempts={node.id: record for node in team.nodes})
    distribution, llm = (
        PlanDistribution(team.space(settings := OptimizationConfig()), team.base, settings),
        LLMRegistry.get("m", base_url=url),
    )
    distribution.sample(["spatial", "temporal"])
    await llm.complete([{"role": "user", "content": "warm up"}])
    began = time.process_time()
    plans = distribution.sample(["spatial", "temporal"], 30).plans
    sampled = time.process_time()
    await driver.measure([Job({"task": "What is 1 + 7?"}, str(n), plan) for n, plan in enumerate(plans)])
    scheduled = time.process_time()
    await rivals.in_flight(64, requests, llm.complete)
    sampling, scheduling, client = (
        1000 * t / 30 for t in (sampled - began, scheduled - sampled, time.process_time() - scheduled)
    )
    print("50 agents x 3 rounds, CPU ms an answer (target: sampling and scheduling below the client)")
    print(f"  sampling {sampling:.1f}, scheduling with prompts and wrappers {scheduling:.1f}, client {client:.1f}")


def main() -> None:
    with endpoint() as url:
        long_files(url)
        asyncio.run(large_team(url))


if __name__ == "__main__":
    main()
