"""A team with a local: model on a cluster with one GPU, which a trial holds. Prints what it saw, as JSON."""

import json
import os
import signal
import sys
import time
from contextlib import closing
from pathlib import Path

import ray

from beam_ray import BEAMConfig
from beam_ray.actors.cluster import connected
from beam_ray.api.runtime import Runtime
from beam_ray.core.trace import Job
from beam_ray.programs.team.team import Team
from beam_ray.utils.loops import run_sync


def processes(kind=""):
    actors = ray._private.state.actors().values()
    return [actor["Pid"] for actor in actors if actor["State"] != "DEAD" and kind in actor["ActorClassName"]]


def has_torch(pid):
    return "libtorch" in Path(f"/proc/{pid}/maps").read_text()


@ray.remote(num_gpus=1)
def trial(driver):
    return [answer.output or answer.error for answer in run_sync(driver.measure([Job({"task": "hi"})]))]


def main(folder):
    llm = {"model_name": f"local:{folder}", "max_tokens": 6, "temperature": 0}
    team = Team.build(BEAMConfig(llm=llm, agents=[{"name": "a", "count": 2}], decision_method="direct"))
    seen = {}
    with connected(num_cpus=1, num_gpus=1):
        with closing(Runtime(team, team.nodes, "ray")) as runtime:
            # The first trial needs the model to start while it holds the GPU, and the second the GPU after that.
            seen["trials"] = [ray.get(trial.remote(runtime.driver)) for _ in range(2)]
            seen["models"], seen["with torch"] = processes("ModelActor"), list(filter(has_torch, processes()))
            seen["on cuda"] = "/dev/nvidia" in Path(f"/proc/{seen['models'][0]}/maps").read_text()
            os.kill(seen["models"][0], signal.SIGKILL)
            seen["after the kill"] = [run_sync(runtime.driver.answer(Job({"task": "hi"}))).output]
        deadline = time.monotonic() + 30
        while processes() and time.monotonic() < deadline:
            time.sleep(0.1)
        seen["left"] = processes()
    print(json.dumps(seen))


if __name__ == "__main__":
    main(sys.argv[1])
