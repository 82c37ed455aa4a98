"""What a cluster can give a trial."""

from __future__ import annotations

import ray

from beam_ray.errors import InputError


def check_gpus(per_trial: float) -> None:
    """Ray would let a request that no node can meet wait for ever."""
    shapes = [node["Resources"] for node in ray.nodes() if node["Alive"]] + _shapes_to_come()
    if per_trial > (most := max(shape.get("GPU", 0) for shape in shapes)):
        raise InputError(
            f"--gpus-per-trial: a trial asks for {per_trial:g}, and the most GPUs on any node that this cluster has or "
            f"can start is {most:g}. Ask for fewer; trials also run well with none."
        )


def can_grow() -> bool:
    return bool(_shapes_to_come())


def _shapes_to_come() -> list[dict[str, float]]:
    """The resources of each kind of node that the autoscaler may start."""
    from ray._private.state import state

    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    # Without an autoscaler, Ray lists each running node as a group of its own.
    return [dict(group.resources) for group in groups if group.max_count and not group.name.startswith("node_")]
