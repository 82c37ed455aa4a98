"""Write train.jsonl and test.jsonl: sums of two-digit numbers, none of them twice."""

import itertools
import json
import random
import sys
from pathlib import Path


def main(train: int, test: int) -> None:
    pairs = random.Random(0).sample(list(itertools.combinations(range(10, 100), 2)), train + test)
    lines = [json.dumps({"task": f"What is {a} + {b}?", "answer": a + b}) + "\n" for a, b in pairs]
    Path("train.jsonl").write_text("".join(lines[:train]))
    Path("test.jsonl").write_text("".join(lines[train:]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
