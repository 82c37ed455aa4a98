"""LangChain's models and chains in a team, and a team as a LangChain model."""

from beam_ray.integrations.extras import require

require("langchain", "langchain_core")

from beam_ray.models.langchain.callbacks import LangChainCallbackHandler  # noqa: E402

from .chat import BeamChatModel  # noqa: E402
from .llm import LangChainLLMWrapper  # noqa: E402
from .runnable import wrap_langchain_runnable  # noqa: E402

__all__ = ["BeamChatModel", "LangChainCallbackHandler", "LangChainLLMWrapper", "wrap_langchain_runnable"]
