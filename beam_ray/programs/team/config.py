"""A team as the user describes it, in Python or in team.yaml."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    GetPydanticSchema,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)
from pydantic.json_schema import SkipJsonSchema

from beam_ray.core.plan import Decision
from beam_ray.models.base import BaseLLM
from beam_ray.models.config import LLMConfig, Settings

MAX_AGENTS, MAX_ROUNDS, MAX_MESSAGES = 200, 20, 100_000


class Topology(StrEnum):
    FULL_CONNECTED = "full_connected"
    DEBATE = "debate"
    CHAIN = "chain"
    STAR = "star"
    LAYERED = "layered"
    RANDOM = "random"


def _as_identifier(value: Any) -> Any:
    return value.strip().lower().replace("-", "_").replace(" ", "_") if isinstance(value, str) else value


def _model_or_settings(value: Any, settings: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, BaseLLM) or callable(value):
        return value
    return settings({"model_name": value} if isinstance(value, str) else value)


def _object_or_name(value: Any, name: ValidatorFunctionWrapHandler) -> Any:
    return value if callable(value) or hasattr(value, "score") else name(value)


AnySpelling = BeforeValidator(_as_identifier)
StrategyName = Literal["auto", "prune", "dropout", "bayesian"]
# A file holds settings and names. Python may pass the object itself.
Model = Annotated[Any, GetPydanticSchema(lambda _, build: build(LLMConfig | None)), WrapValidator(_model_or_settings)]
Code = Annotated[
    str | SkipJsonSchema[Callable[..., Any]] | Any,
    GetPydanticSchema(lambda _, build: build(str | None)),
    WrapValidator(_object_or_name),
]
Share = Annotated[float, Field(ge=0, le=1)]


class AgentConfig(Settings):
    name: str = Field(min_length=1)
    """Unique in the team. Others see it above this agent's messages."""
    count: int = Field(default=1, ge=1, le=MAX_AGENTS)
    """Copies of this agent, named name_1, name_2 and so on."""
    role: str = ""
    """Picks the prompts from the domain's set. The default is the name."""
    llm: Model = None
    """Merged over the team's llm."""
    system_prompt: str = ""
    """By default, the domain's prompt for the role."""
    user_prompt_template: str = ""
    """{task} is the task, {context} the messages that it reads, and any other column is a variable too."""
    execute_fn: Code = None
    """module:name of a function that takes the place of a model."""
    keep: bool = False
    """No search removes this agent."""
    layer: int | None = None
    """Its layer in the layered topology. By default each entry is a layer."""


class EdgeConfig(Settings):
    source: str = Field(validation_alias=AliasChoices("from", "source"), serialization_alias="from")
    target: str = Field(validation_alias=AliasChoices("to", "target"), serialization_alias="to")
    kind: Annotated[Literal["spatial", "temporal"], AnySpelling] = "spatial"
    """spatial: within a round. temporal: from one round to the next."""


class JudgeConfig(Settings):
    llm: Model = None
    """Merged over the team's llm. Without it, the model that decides or else the first agent's."""
    rubric: str = "A better reply is more correct, more complete and more to the point."


class OptimizationConfig(Settings):
    strategy: Annotated[StrategyName, AnySpelling] = "auto"
    budget_tokens: int | None = Field(default=None, ge=1)
    """The most that a search may spend, over all runs in one folder."""
    budget_usd: float | None = Field(default=None, gt=0)
    minimize: Annotated[Literal["tokens", "cost"], AnySpelling] = "tokens"
    max_loss: float = Field(default=5.0, gt=0, le=100)
    """The loss, in points, that the evidence must rule out."""
    max_depth: int | None = Field(default=None, ge=1)
    """The longest chain of calls that a plan may have."""
    cost_weight: float = Field(default=0.35, ge=0)
    """The accuracy, from 0 to 1, that the whole bill of the team as written is worth when plans are ranked."""
    seed: int = Field(default=0, ge=0)

    optimize_spatial: bool | None = None
    """Whether single messages within a round may be cut. If neither kind is switched on, both may."""
    optimize_temporal: bool | None = None
    initial_spatial_probability: Share = 0.5
    initial_temporal_probability: Share = 0.5
    learning_rate: float = Field(default=0.3, gt=0)
    gumbel_temperature: float = Field(default=1.0, gt=0)
    pruning_rate: Share | None = None
    """The share of edges that prune and bayesian cut. Without it, they try several."""
    dropout_rate: Share | None = None
    """The share of calls that dropout skips. Without it, it tries several."""
    use_mcmc: bool = False
    mcmc_samples: int = Field(default=100, ge=8)

    @property
    def cuts(self) -> frozenset[str]:
        """The kinds of message that a search may cut."""
        asked = {"spatial": self.optimize_spatial, "temporal": self.optimize_temporal}
        return frozenset(
            [kind for kind, on in asked.items() if on] or [kind for kind, on in asked.items() if on is None]
        )


class BEAMConfig(Settings):
    llm: Model = None
    """Defaults for every agent."""
    agents: list[AgentConfig] = Field(default=[], max_length=MAX_AGENTS)
    num_rounds: int = Field(default=1, ge=1, le=MAX_ROUNDS, validation_alias=AliasChoices("num_rounds", "max_rounds"))
    topology: Annotated[Topology, AnySpelling] = Topology.FULL_CONNECTED
    """Who reads whom, within a round and from the round before."""
    topology_seed: int = 0
    """Draws the random topology."""
    edges: list[EdgeConfig] | None = None
    """Who reads whom, in place of a topology."""
    decision_method: Annotated[Decision, AnySpelling] = "reference"
    """reference: one more model call. majority: a vote on extracted answers. direct: the last agent's reply."""
    decision_llm: Model = None
    """Merged over the team's llm. Without it, the first agent's."""
    decision_system_prompt: str = ""
    decision_prompt_template: str = ""
    keep_decision: bool = False
    """No search changes who gives the final answer."""
    domain: str = ""
    """Picks the ready prompts and the default scorer: math, multiple_choice or general."""
    scorer: Code = None
    """number, math, choice, exact, contains, f1, judge, or module:function."""
    judge: JudgeConfig | None = None
    """The model and rubric of the judge scorer."""
    optimization: OptimizationConfig = Field(default_factory=OptimizationConfig)

    @property
    def max_rounds(self) -> int:
        return self.num_rounds
