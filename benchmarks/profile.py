"""The speed and the memory of `profile`, on an agent's calls in three layouts: python -m benchmarks.profile [MB ...]"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

LAYOUTS = {
    "pairs, JSONL": ("", "\n", ""),
    "pairs, one array": ("[", ",", "]"),
    "Langfuse, one object": ('{"data":[', ",", "]}"),
}


def calls(as_spans: bool) -> Iterator[dict[str, Any]]:
    """Runs of eight calls, with a prompt of 6 KB, ten tools, and a new result of 1 KB at each turn."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 8))) for _ in range(2000)]

    def text(length: int) -> str:
        return " ".join(" ".join(rng.choices(words, k=10)) + "." for _ in range(length // 60))

    prompts = [f"You are the {name}. {text(6000)}" for name in ("clerk", "lawyer", "editor")]
    tools = [{"type": "function", "function": {"name": f"tool{n}", "description": text(300)}} for n in range(10)]
    for run in count():
        system = {"role": "system", "content": f"Ticket {run}. " * (run % 3 == 0) + prompts[run % 3]}
        messages: list[dict[str, Any]] = [system, {"role": "user", "content": text(200)}]
        for turn in range(8):
            call = {"id": f"{run}-{turn}", "function": {"name": f"tool{turn}", "arguments": "{}"}}
            reply, time = {"role": "assistant", "content": None, "tool_calls": [call]}, 1.76e9 + 8 * run + turn
            request = {"model": "gpt-4o", "messages": messages, "tools": tools}
            usage = {"prompt_tokens": 2000 + 200 * turn, "completion_tokens": 20}
            response = {"model": "gpt-4o", "choices": [{"message": reply}], "usage": usage}
            span = {"id": call["id"], "traceId": str(run), "type": "GENERATION", "startTime": time, "model": "gpt-4o"}
            pair = {"time": time, "request": request, "response": response}
            yield span | {"input": request, "output": response} if as_spans else pair
            messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": text(1000)}]


def measure(layout: str, megabytes: int, path: Path) -> str:
    opening, separator, closing = LAYOUTS[layout]
    with path.open("w") as file:
        for number, record in enumerate(calls(layout.startswith("Langfuse")), 1):
            file.write((separator if number > 1 else opening) + json.dumps(record))
            if file.tell() >= megabytes * 1e6:
                break
        file.write(closing)
    command = [sys.executable, "-m", "beam_ray.cli", "profile", str(path), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        found = json.load(child.stdout)
        used = os.wait4(child.pid, 0)[2]
    assert (found["calls"], len(found["roles"])) == (number, 3)
    seconds = used.ru_utime + used.ru_stime
    return f"| {layout} | {megabytes:,} | {number:,} | {seconds:.1f} | {used.ru_maxrss / 1024:.0f} |"


if __name__ == "__main__":
    print("| Layout | MB | Calls | CPU seconds | Peak MiB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for layout in LAYOUTS:
            for size in map(int, sys.argv[1:] or (50, 200)):
                print(measure(layout, size, Path(folder, "log.json")), flush=True)
