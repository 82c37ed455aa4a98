"""A local: model with batching, against one request at a time. The argument is another model or folder."""

import asyncio
import sys
import time

from beam_ray import LLMRegistry
from beam_ray.models.local.server import server_for

MODEL, REQUESTS, TARGET = "HuggingFaceTB/SmolLM2-135M-Instruct", 32, 3


async def tokens_per_second(model: str, requests: int, at_once: int) -> tuple[float, float]:
    """By the clock, and in CPU time. The requests differ in prompt, temperature and max_tokens."""
    room = asyncio.Semaphore(at_once)

    async def ask(number: int) -> int:
        llm = LLMRegistry.get(f"local:{model}", temperature=number % 3 / 2, max_tokens=24 + 8 * (number % 4))
        async with room:
            task = f"Tell a story about {number + 2} {'very ' * (number % 5)}small boats."
            return (await llm.complete([{"role": "user", "content": task}])).completion_tokens

    start, cpu_start = time.perf_counter(), time.process_time()
    tokens = sum(await asyncio.gather(*map(ask, range(requests))))
    return tokens / (time.perf_counter() - start), tokens / (time.process_time() - cpu_start)


def main(model: str = MODEL) -> None:
    server = server_for(LLMRegistry.get(f"local:{model}").checkpoint)  # keeps it loaded
    asyncio.run(tokens_per_second(model, 2, 2))  # loads it
    alone = asyncio.run(tokens_per_second(model, 12, 1))  # each mix of settings once
    batched = asyncio.run(tokens_per_second(model, REQUESTS, REQUESTS))
    print(f"{model} on {server.model.device}: tokens/s, one at a time and {REQUESTS} at once (target: {TARGET} times)")
    for clock, one, many in zip(("wall time", "CPU time"), alone, batched, strict=True):
        print(f"{clock:10}{one:7.1f}{many:7.1f}{many / one:6.1f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
