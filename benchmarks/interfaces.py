"""The Python API, sync and async, and the report, on small and large inputs."""

import asyncio
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import beam_ray
from beam_ray.actors.cluster import connected
from beam_ray.report.page import write_page
from benchmarks import rivals
from benchmarks.endpoint import endpoint, sums


def milliseconds(work: Callable[[], object], repeats: int = 1) -> float:
    began = time.perf_counter()
    for _ in range(repeats):
        work()
    return 1000 * (time.perf_counter() - began) / repeats


def answers(url: str, runtime: str) -> None:
    with beam_ray.AgentGraph(beam_ray.BEAMConfig(**rivals.team(url)), runtime) as graph, asyncio.Runner() as loop:
        graph.run("warm up")
        for size, task in ("short", "What is 1 + 7?"), ("100 KB", "What is 1 + 7? " + "word " * 20_000):
            sync = milliseconds(lambda: graph.run(task), 50)  # noqa: B023
            many = milliseconds(lambda: loop.run(rivals.in_flight(64, [task] * 256, graph.arun))) / 256  # noqa: B023
            print(f"  {runtime:6}{size:7}{sync:6.1f} ms with run,{many:6.1f} ms with 64 of arun at once", flush=True)


def search(url: str, agents: int, rounds: int, cases: int) -> None:
    config = beam_ray.BEAMConfig(**rivals.team(url, agents, rounds))
    with tempfile.TemporaryDirectory() as out:

        def optimize() -> None:
            budget = 3 * cases * 200 * (len(rivals.plan_of(rivals.team(url, agents, rounds)).edges) + agents * rounds)
            beam_ray.optimize(config, sums(cases), out, budget_tokens=budget, runtime="local")

        first, again = milliseconds(optimize) / 1000, milliseconds(optimize) / 1000
        report = json.loads((Path(out) / "report.json").read_text())
        page = milliseconds(lambda: write_page(report, Path(out) / "report.html"))
    print(
        f"  {agents:2} x {rounds} on {cases:5,} cases{first:6.1f} s, resumed{again:5.1f} s, report{page:5.0f} ms",
        flush=True,
    )


def main() -> None:
    with endpoint() as url:
        print("An answer of 11 calls, by the size of its task")
        answers(url, "local")
        with connected():
            answers(url, "ray")
        print("beam_ray.optimize, locally, against an instant endpoint")
        for size in (3, 1, 100), (5, 2, 2000), (30, 3, 100):
            search(url, *size)


if __name__ == "__main__":
    main()
