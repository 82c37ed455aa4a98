"""Model calls a second against an instant endpoint, counted there from the first call to the last."""

import asyncio
import tempfile
import time
from pathlib import Path
from statistics import median

import aiohttp

from benchmarks import rivals
from benchmarks.endpoint import endpoint, stats, sums

ROWS, RIVAL_ROWS, REPEATS = 3000, 400, 3


def main() -> None:
    with endpoint() as url, asyncio.Runner() as loop:
        config = rivals.team(url)
        plan, tasks = rivals.plan_of(config), [row["task"] for row in sums(ROWS)]
        graph = rivals.langgraph(url, plan)

        def ours(runtime: str) -> None:
            with tempfile.TemporaryDirectory() as scratch:
                inputs = rivals.write_inputs(Path(scratch), config, sums(ROWS))
                rivals.cli("run", *inputs, "--out", Path(scratch) / "answers.jsonl", "--runtime", runtime)

        async def floor() -> None:
            async with aiohttp.ClientSession() as session:
                await rivals.in_flight(64, tasks, rivals.bare(url, plan, session))

        stacks = {
            "LangGraph": lambda: loop.run(rivals.in_flight(64, tasks[:RIVAL_ROWS], graph)),
            "beam-ray run, on Ray": lambda: ours("ray"),
            "beam-ray run, locally": lambda: ours("local"),
            "bare aiohttp": lambda: loop.run(floor()),
        }
        runs: dict[str, list[tuple[float, float]]] = {name: [] for name in stacks}
        for _ in range(REPEATS):
            for name, work in stacks.items():
                began = time.monotonic()
                work()
                seen = stats(url)
                runs[name].append((seen["calls"] / seen["span"], time.monotonic() - began - seen["span"]))

    print(f"{'':24}{'calls/s':>8}{'range':>14}{'ratio':>7}{'start and stop':>16}   (target: 3 times LangGraph)")
    for name, results in runs.items():
        rates, rival = [rate for rate, _ in results], median(rate for rate, _ in runs["LangGraph"])
        spread, rest = f"{min(rates):.0f}-{max(rates):.0f}", median(rest for _, rest in results)
        print(f"{name:24}{median(rates):8.0f}{spread:>14}{median(rates) / rival:7.1f}{rest:14.1f} s")


if __name__ == "__main__":
    main()
