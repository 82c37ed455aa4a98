"""Find the calls and messages that matter in a team of LLM agents, check the lean team, and serve it."""

# Names are loaded when first used, so that `import beam_ray` and `beam-ray --help` are instant.
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beam_ray.commands.compare import compare as compare
    from beam_ray.commands.optimize import optimize as optimize
    from beam_ray.commands.run import run as run
    from beam_ray.commands.sweep import sweep as sweep
    from beam_ray.errors import BeamRayError as BeamRayError
    from beam_ray.errors import CallFailed as CallFailed
    from beam_ray.errors import EndpointError as EndpointError
    from beam_ray.errors import InputError as InputError
    from beam_ray.errors import TryAgain as TryAgain
    from beam_ray.graph import AgentGraph as AgentGraph
    from beam_ray.llm.base import BaseLLM as BaseLLM
    from beam_ray.llm.base import Reply as Reply
    from beam_ray.llm.config import LLMConfig as LLMConfig
    from beam_ray.llm.fake import FakeLLM as FakeLLM
    from beam_ray.llm.fake import match_any as match_any
    from beam_ray.llm.fake import match_contains as match_contains
    from beam_ray.llm.fake import respond_with as respond_with
    from beam_ray.llm.registry import LLMRegistry as LLMRegistry
    from beam_ray.team.config import AgentConfig as AgentConfig
    from beam_ray.team.config import BEAMConfig as BEAMConfig
    from beam_ray.team.config import OptimizationConfig as OptimizationConfig
    from beam_ray.team.config import Topology as Topology
    from beam_ray.team.node import AgentNode as AgentNode
    from beam_ray.team.node import create_agent_node as create_agent_node
    from beam_ray.team.prompts import PromptRegistry as PromptRegistry
    from beam_ray.team.prompts import PromptSet as PromptSet
    from beam_ray.trainers import AgentAuto as AgentAuto
    from beam_ray.trainers import AgentBayesian as AgentBayesian
    from beam_ray.trainers import AgentDropout as AgentDropout
    from beam_ray.trainers import AgentPrune as AgentPrune

_EXPORTS = {
    "commands.compare": ["compare"],
    "commands.optimize": ["optimize"],
    "commands.run": ["run"],
    "commands.sweep": ["sweep"],
    "errors": ["BeamRayError", "CallFailed", "EndpointError", "InputError", "TryAgain"],
    "graph": ["AgentGraph"],
    "llm.base": ["BaseLLM", "Reply"],
    "llm.config": ["LLMConfig"],
    "llm.fake": ["FakeLLM", "match_any", "match_contains", "respond_with"],
    "llm.registry": ["LLMRegistry"],
    "team.config": ["AgentConfig", "BEAMConfig", "OptimizationConfig", "Topology"],
    "team.node": ["AgentNode", "create_agent_node"],
    "team.prompts": ["PromptRegistry", "PromptSet"],
    "trainers": ["AgentAuto", "AgentBayesian", "AgentDropout", "AgentPrune"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'beam_ray' has no attribute {name!r}")
    return getattr(importlib.import_module(f"beam_ray.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
