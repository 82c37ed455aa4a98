"""A head and two GPU nodes on loopback. A process has one Ray, and pytest's is taken, so this runs in its own.

It prints its addresses, removes each node whose id it reads, and ends with its input.
"""

import json
import os
import socket
import sys

from ray.cluster_utils import Cluster

from beam_ray.actors.cluster import private_head

QUICK_TO_NOTICE = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}

if __name__ == "__main__":
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with private_head() as head, head.starting():
        cluster = Cluster()
        try:
            agent = {"dashboard_agent_listen_port": 0, "object_store_memory": 100 << 20}
            cluster.add_node(
                num_cpus=1, include_dashboard=True, dashboard_port=port, _system_config=QUICK_TO_NOTICE, **agent
            )
            # Nodes that share a folder delete each other's copy of a job's files.
            folders = [f"{os.environ['RAY_TMPDIR']}/{number}" for number in (1, 2)]
            workers = [cluster.add_node(num_cpus=1, num_gpus=1, temp_dir=folder, **agent) for folder in folders]
            ids = [node.node_id[:6] for node in workers]
            with os.fdopen(int(sys.argv[1]), "w") as pipe:
                print(
                    json.dumps({"address": cluster.address, "jobs": f"http://127.0.0.1:{port}", "workers": ids}),
                    file=pipe,
                )
            for line in sys.stdin:
                cluster.remove_node(workers[ids.index(line.strip())], allow_graceful=False)
        finally:
            cluster.shutdown()
