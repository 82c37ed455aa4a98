"""Give a cluster the keys that its jobs need. Run it on the head: python jobs/keys.py OPENAI_API_KEY

Ray shows a job's command and runtime environment to everyone who lists jobs, and writes both to its logs. So keys wait
in the memory of an actor. A job reads them from there, and they go on to its agent actors in Ray's own messages.
"""

import argparse
import getpass
import os
import sys
from contextlib import suppress

import ray

NAME, NAMESPACE = "keys", "beam-ray"


def load_keys() -> None:
    """Put the cluster's keys into this process's environment."""
    with suppress(ValueError):  # none were given
        os.environ.update(ray.get(ray.get_actor(NAME, NAMESPACE).update.remote({})))


def _ask(variable: str) -> str:
    key = os.environ.get(variable) or (getpass.getpass(f"{variable}: ") if sys.stdin.isatty() else sys.stdin.readline())
    return key.strip() or sys.exit(f"Error: no value was given for {variable}.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep keys in the cluster's memory, for its jobs.")
    parser.add_argument("variables", nargs="*", help="names; each value is read from the environment, or else stdin")
    parser.add_argument("--forget", action="store_true", help="drop the keys that were given before")
    given = parser.parse_args()
    if not all(variable.isidentifier() for variable in given.variables):
        parser.error("give only the names of variables: a value on the command line can be read by others")
    keys = {variable: _ask(variable) for variable in given.variables}

    @ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})
    class Keys:
        def __init__(self) -> None:
            self._keys: dict[str, str] = {}

        def update(self, keys: dict[str, str], forget: bool = False) -> dict[str, str]:
            self._keys = keys if forget else self._keys | keys
            return self._keys

    ray.init(address="auto", logging_level="ERROR")
    actor = Keys.options(name=NAME, namespace=NAMESPACE, lifetime="detached", get_if_exists=True).remote()
    print("The cluster holds:", ", ".join(ray.get(actor.update.remote(keys, given.forget))) or "no keys")


if __name__ == "__main__":
    main()
