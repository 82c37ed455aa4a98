"""Agents that react to a stream of events: each key in order, keys side by side, and no reply paid for twice."""

from beam_ray.keyed.config import AgentConfig
from beam_ray.keyed.context import ActivationContext, Complete
from beam_ray.keyed.records import (
    Activation,
    ActivationError,
    AgentEnvelope,
    Intent,
    LlmRequest,
    LlmResponse,
    RunAgentOutputs,
    TraceEvent,
)
from beam_ray.keyed.run_agent import RunAgent
from beam_ray.models.fake import FakeLLM, match_any, match_contains, respond_with

__all__ = [
    "Activation",
    "ActivationContext",
    "ActivationError",
    "AgentConfig",
    "AgentEnvelope",
    "Complete",
    "FakeLLM",
    "Intent",
    "LlmRequest",
    "LlmResponse",
    "RunAgent",
    "RunAgentOutputs",
    "TraceEvent",
    "match_any",
    "match_contains",
    "respond_with",
]
