"""Learn which nodes of a LangGraph app can be skipped, and skip them."""

from beam_ray.integrations.extras import require

require("langgraph", "langgraph")

from beam_ray.programs.langgraph.meter import report_usage  # noqa: E402
from beam_ray.programs.langgraph.nodes import BEAMState, create_beam_node  # noqa: E402
from beam_ray.programs.langgraph.program import GraphProgram  # noqa: E402

from .masks import apply_beam_masks, create_skip_condition  # noqa: E402
from .optimize import optimize_graph  # noqa: E402
from .plan import SkipPlan  # noqa: E402

__all__ = [
    "BEAMState",
    "GraphProgram",
    "SkipPlan",
    "apply_beam_masks",
    "create_beam_node",
    "create_skip_condition",
    "optimize_graph",
    "report_usage",
]
