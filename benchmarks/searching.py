"""How busy a search keeps its endpoint, and how much CPU time it takes itself."""

import tempfile
import time
from pathlib import Path

from benchmarks import rivals, simulated
from benchmarks.endpoint import endpoint, stats, sums

CONCURRENCY = 64


def main() -> None:
    print("CPU seconds for a search on 200 cases, simulated members included (target: 20 for 5 x 2, 120 for 12 x 3)")
    for strategy in ("auto", "prune", "dropout", "bayesian"):
        seconds = []
        for agents, rounds in (5, 2), (12, 3):
            began, skills = time.process_time(), [0.9 - 0.04 * n for n in range(agents)]
            simulated.search(simulated.panel(skills, num_rounds=rounds), simulated.questions(200), strategy=strategy)
            seconds.append(time.process_time() - began)
        print(f"  {strategy:10}{seconds[0]:6.1f}{seconds[1]:6.1f}", flush=True)

    print(f"Share of {CONCURRENCY} slots kept busy by `beam-ray optimize` on Ray, at 200 ms (target: 70%)")
    with endpoint(0.2) as url:
        for strategy in ("auto", "prune"):
            with tempfile.TemporaryDirectory() as scratch:
                inputs = rivals.write_inputs(Path(scratch), rivals.team(url, concurrency=CONCURRENCY), sums(200))
                rivals.cli("optimize", *inputs, "--out", scratch, "--budget-tokens", 6_000_000, "--strategy", strategy)
            seen = stats(url)
            busy = seen["busy"] / seen["span"] / CONCURRENCY
            print(f"  {strategy:10}{busy:6.0%} over {seen['calls']:,} calls in {seen['span']:.0f} s", flush=True)


if __name__ == "__main__":
    main()
