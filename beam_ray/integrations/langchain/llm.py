"""A LangChain model as a BaseLLM."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseLanguageModel
from langchain_core.runnables import Runnable, RunnableBinding
from pydantic import SecretStr

from beam_ray.core.errors import TryAgain
from beam_ray.core.messages import Messages, Reply
from beam_ray.integrations.langchain.callbacks import LangChainCallbackHandler
from beam_ray.integrations.langchain.failures import endpoint_failure
from beam_ray.integrations.langchain.source import RunnableSource, Source, text_of
from beam_ray.models.base import BaseLLM
from beam_ray.models.completions import read_completion
from beam_ray.models.config import LLMConfig

# What the providers call each setting.
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "num_predict")
_NAMES = ("model_name", "model", "model_id")
_ADDRESSES = ("openai_api_base", "azure_endpoint", "anthropic_api_url", "base_url")
_CUT = ("length", "max_tokens", "max_output_tokens")


class LangChainLLMWrapper(BaseLLM):
    """`llm` is a chat or text model, or a function that makes one. `settings` are those of LLMConfig.

    It calls a copy of the model that has a cap on its output and no retries, so that the budget sees every attempt.
    """

    def __init__(self, llm: RunnableSource, **settings: Any) -> None:
        self._source = Source(llm)
        model, bound = _unbound(self._source.runnable)
        own = vars(model) | bound
        found = {"model_name": _first(own, _NAMES, str), "temperature": own.get("temperature")}
        found["max_tokens"] = _first(bound, _CAPS, int) or _first(own, _CAPS, int)
        self.config = LLMConfig(**{name: value for name, value in found.items() if value is not None} | settings)
        self.obeys_max_tokens = isinstance(model, BaseLanguageModel) and any(name in vars(model) for name in _CAPS)
        self._endpoint = str(_first(own, _ADDRESSES, str) or type(model).__name__).rpartition("@")[2].partition("?")[0]

    def __repr__(self) -> str:
        return f"LangChainLLMWrapper({self.config.model_name or 'a model'} at {self._endpoint})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_model"}

    @property
    def endpoint(self) -> str:
        return self._endpoint

    @property
    def identity(self) -> str:
        return self._identity(self._source.identity)

    def gen(self, messages: Messages) -> str:
        usage = LangChainCallbackHandler()
        with self._our_errors():
            output = self._model.invoke(messages, {"callbacks": [usage]})
        return _reply(output, usage, messages).text

    async def agen(self, messages: Messages) -> str:
        return (await self.complete(messages)).text

    async def complete(self, messages: Messages) -> Reply:
        usage = LangChainCallbackHandler()
        with self._our_errors():
            try:
                async with asyncio.timeout(self.config.timeout):
                    output = await self._model.ainvoke(messages, {"callbacks": [usage]})
            except TimeoutError:
                raise TryAgain(f"no reply within {self.config.timeout:g} s", billed=None) from None
        return _reply(output, usage, messages)

    @cached_property
    def _model(self) -> Runnable:
        return _tamed(self._source.runnable, self.config)

    @contextmanager
    def _our_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            fields = vars(_unbound(self._model)[0]).values()
            secrets = [field.get_secret_value() for field in fields if isinstance(field, SecretStr)]
            if failure := endpoint_failure(error, f"{self.config.model_name} at {self._endpoint}", secrets):
                raise failure from None
            raise


def _unbound(model: Any) -> tuple[Any, dict[str, Any]]:
    return (model.bound, dict(model.kwargs)) if isinstance(model, RunnableBinding) else (model, {})


def _first(fields: dict[str, Any], names: tuple[str, ...], kind: type) -> Any:
    """A cap of -1 stands for none."""
    return next(
        (value for name in names if isinstance(value := fields.get(name), kind) and value not in ("", -1)), None
    )


def _tamed(model: Runnable, config: LLMConfig) -> Runnable:
    wanted: dict[str, Any] = dict.fromkeys(_CAPS, config.max_tokens) | {"max_retries": 0}
    if config.temperature is not None:
        wanted["temperature"] = config.temperature
    if isinstance(model, RunnableBinding):
        kwargs = {name: wanted.get(name, value) for name, value in model.kwargs.items()}
        return model.model_copy(update={"bound": _tamed(model.bound, config), "kwargs": kwargs})
    if not isinstance(model, BaseLanguageModel):
        return model
    changes = {name: value for name, value in wanted.items() if name in type(model).model_fields}
    for root, client in ("root_client", "client"), ("root_async_client", "async_client"):
        if sdk := getattr(model, root, None):  # ChatOpenAI and its kin build these at once, with their retries
            changes[root] = sdk.with_options(max_retries=0)
            changes[client] = changes[root].chat.completions
    copy = model.model_copy(update=changes)
    for name in list(vars(copy)):
        if isinstance(getattr(type(copy), name, None), cached_property):  # others build them when first used
            del vars(copy)[name]
    return copy


def _reply(output: Any, usage: LangChainCallbackHandler, messages: Messages) -> Reply:
    """As a chat completion, so that a refusal, thinking, an empty reply and a cut one mean what they do elsewhere."""
    about = getattr(output, "response_metadata", {})
    finish = str(about.get("finish_reason") or about.get("stop_reason") or about.get("done_reason")).lower()
    message = {"content": str(text_of(output)), "refusal": getattr(output, "additional_kwargs", {}).get("refusal")}
    counts = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.completion_tokens}
    choice = {"message": message, "finish_reason": "length" if finish in _CUT else finish}
    return read_completion({"choices": [choice], "usage": None if usage.estimated else counts}, messages, str)
