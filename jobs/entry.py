"""What the entry points share: a job is the command of the same name, with the cluster's keys and a lasting --out."""

import argparse
import os
import sys
from pathlib import Path

import ray
from keys import load_keys

from beam_ray import cli

# On the head. A job's own working folder is a temporary copy, which Ray deletes.
RUNS = Path(os.environ.get("BEAM_RAY_RUNS", "~/beam-ray-runs")).expanduser()


def main(command: str, default_out: str = "run") -> None:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--out", default=default_out)
    known, rest = parser.parse_known_args()
    ray.init(address="auto", log_to_driver=False)
    load_keys()
    sys.argv[1:] = [command, *rest, "--out", str(RUNS / known.out)]
    cli.main()
