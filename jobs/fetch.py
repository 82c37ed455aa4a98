"""Copy a job's results from the head to this folder: python jobs/fetch.py run

It needs only the Jobs API, as `ray job submit` does. The reply store stays on the head, for the next run.
"""

import argparse
import base64
import io
import shlex
import sys
import tarfile
import time
from pathlib import Path, PurePosixPath

from ray.job_submission import JobStatus, JobSubmissionClient

RUNS = '"${BEAM_RAY_RUNS:-$HOME/beam-ray-runs}"'  # as in entry.py, but for the head's shell
MARK = "result:"  # tells the archive from Ray's own lines in the log


def fetch(client: JobSubmissionClient, out: PurePosixPath, to: Path) -> None:
    """A second job prints the results as an archive, and is deleted once its log has been read."""
    folder, name, store = (shlex.quote(part) for part in (f"./{out.parent}", f"./{out.name}", f"./{out.name}/store"))
    enter = f"cd {shlex.quote(str(out.parent))}" if out.is_absolute() else f"cd {RUNS} && cd {folder}"
    pack = f"tar -cz --anchored --exclude={store} {name} | base64 | sed s/^/{MARK}/"
    job = client.submit_job(entrypoint=f"{enter} && test -e {name} && {pack}")
    while not (status := client.get_job_status(job)).is_terminal():
        time.sleep(0.2)
    lines = client.get_job_logs(job).splitlines()
    client.delete_job(job)
    if status != JobStatus.SUCCEEDED:
        sys.exit(f"Error: the head has no {out}. Give the --out of a job that has ended.")
    packed = base64.b64decode("".join(line.removeprefix(MARK) for line in lines if line.startswith(MARK)))
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        if not any(member.isfile() for member in archive):
            sys.exit(f"Error: {out} has no results yet. Wait for its job, or submit it again.")
        archive.extractall(to, filter="data")


def main() -> None:
    parser = argparse.ArgumentParser(description="Copy a job's results from the head.")
    parser.add_argument("out", type=PurePosixPath, help="the job's --out")
    parser.add_argument("--to", type=Path, default=Path(), help="the folder to put it in")
    parser.add_argument("--address", help="of the Jobs API, as for ray job submit")
    given = parser.parse_args()
    if (target := given.to / given.out.name).exists():
        parser.error(f"{target} exists. Move it, or choose another --to")
    fetch(JobSubmissionClient(given.address), given.out, given.to)
    print(f"The results are in {target}.")


if __name__ == "__main__":
    main()
