"""From a name, settings or a factory to a model."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from beam_ray.errors import InputError
from beam_ray.llm.base import BaseLLM, Messages, Reply
from beam_ray.llm.config import LLMConfig
from beam_ray.llm.local import PREFIX, LocalLLM
from beam_ray.llm.openai import OpenAILLM
from beam_ray.references import fingerprint, name_of, resolve

Factory = Callable[..., BaseLLM]
LLMSource = BaseLLM | LLMConfig | Factory | str | dict[str, Any]
Registered = TypeVar("Registered", bound=type[BaseLLM])


class LLMRegistry:
    _classes: ClassVar[dict[str, type[BaseLLM]]] = {}

    @classmethod
    def register(cls, name: str) -> Callable[[Registered], Registered]:
        def add(llm_class: Registered) -> Registered:
            if not (isinstance(llm_class, type) and issubclass(llm_class, BaseLLM)):
                raise TypeError(f"only a subclass of BaseLLM can be registered as {name!r}")
            cls._classes[name] = llm_class
            return llm_class

        return add

    @classmethod
    def get(cls, model_name: str, **settings: Any) -> BaseLLM:
        """A registered class made with these arguments, or else the model of that name with these settings."""
        if model_name in cls._classes:
            return cls._classes[model_name](**settings)
        return make_llm(LLMConfig(model_name=model_name, **settings))


def make_llm(source: LLMSource | None, defaults: LLMSource | None = None) -> BaseLLM:
    """The model that `source` describes. Settings are merged over the defaults."""
    own, shared = _parsed(source), _parsed(defaults)
    if isinstance(own, BaseLLM):
        return own
    if isinstance(shared, BaseLLM) and not own.model_fields_set:
        return shared
    config = own.over(shared.config if isinstance(shared, BaseLLM) else shared)
    built_from_settings = isinstance(shared, OpenAILLM | LocalLLM)
    if isinstance(shared, BaseLLM) and not built_from_settings and not (own.model_name or own.factory):
        variant = copy.copy(shared)
        variant.config = config
        return variant
    if config.factory:
        return FactoryLLM(resolve(config.factory), config)
    if config.model_name in LLMRegistry._classes:
        return FactoryLLM(LLMRegistry._classes[config.model_name], config)
    return LocalLLM(config) if (config.model_name or "").startswith(PREFIX) else OpenAILLM(config)


def _parsed(source: LLMSource | None) -> BaseLLM | LLMConfig:
    if isinstance(source, BaseLLM | LLMConfig):
        return source
    if isinstance(source, str):
        return LLMConfig(model_name=source)
    return FactoryLLM(source, LLMConfig()) if callable(source) else LLMConfig.model_validate(source or {})


class FactoryLLM(BaseLLM):
    """A model that is built in the process that uses it, so that it never has to be pickled.

    The factory gets those settings that it has a parameter for, or all of them as `config`.
    """

    def __init__(self, factory: Factory, config: LLMConfig) -> None:
        self.factory, self.config = factory, config

    def __getstate__(self) -> dict[str, Any]:
        return {"factory": self.factory, "config": self.config}

    @cached_property
    def built(self) -> BaseLLM:
        offered = {name: getattr(self.config, name) for name in self.config.model_fields_set} | {"config": self.config}
        wanted = inspect.signature(self.factory.__init__ if isinstance(self.factory, type) else self.factory).parameters  # type: ignore[misc]
        llm = self.factory(**{name: value for name, value in offered.items() if name in wanted})
        if not isinstance(llm, BaseLLM):
            raise InputError(f"the factory {self.factory!r} returned {type(llm).__name__}, and not a BaseLLM.")
        return llm

    @property
    def endpoint(self) -> str:
        return self.config.base_url or getattr(self.factory, "__qualname__", "factory")

    @property
    def identity(self) -> str:
        return self._identity(fingerprint(self.factory))

    def saved(self) -> LLMConfig:
        return self.config.model_copy(update={"factory": name_of(self.factory)})

    def gen(self, messages: Messages) -> str:
        return self.built.gen(messages)

    async def agen(self, messages: Messages) -> str:
        return await self.built.agen(messages)

    async def complete(self, messages: Messages) -> Reply:
        return await self.built.complete(messages)
