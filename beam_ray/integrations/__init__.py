"""LangChain and LangGraph. Each is an extra, and is imported when one of its names is first used."""

import importlib
from typing import Any

_EXPORTS = {
    "langchain": ["BeamChatModel", "LangChainCallbackHandler", "LangChainLLMWrapper", "wrap_langchain_runnable"],
    "langgraph": [
        "BEAMState",
        "GraphProgram",
        "SkipPlan",
        "apply_beam_masks",
        "create_beam_node",
        "create_skip_condition",
        "optimize_graph",
        "report_usage",
    ],
}
_HOMES = {name: extra for extra, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
