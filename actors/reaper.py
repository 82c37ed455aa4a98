"""An orphan reaper: it kills the given processes when its standard input closes, as it does however the parent dies.

Ray's head dies with its parent, but the raylet's agents then spend a minute trying to report that.
"""

import sys
from contextlib import suppress

import psutil


def main() -> None:
    watched = []
    for pid in sys.argv[1:]:
        with suppress(psutil.Error):
            watched.append(psutil.Process(int(pid)))
    sys.stdin.read()
    for process in watched:
        with suppress(psutil.Error):  # psutil refuses a pid that has passed to another process
            process.kill()


if __name__ == "__main__":
    main()
