"""Learn which nodes of a LangGraph app can be skipped, and skip them."""

from beam_ray.integrations.extras import require

require("langgraph", "langgraph")

from .masks import apply_beam_masks, create_skip_condition  # noqa: E402
from .meter import report_usage  # noqa: E402
from .nodes import BEAMState, create_beam_node  # noqa: E402
from .optimize import optimize_graph  # noqa: E402
from .plan import SkipPlan  # noqa: E402

__all__ = [
    "BEAMState",
    "SkipPlan",
    "apply_beam_masks",
    "create_beam_node",
    "create_skip_condition",
    "optimize_graph",
    "report_usage",
]
