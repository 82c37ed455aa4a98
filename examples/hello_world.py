"""The smallest keyed agent: one event, one model call, one output. It needs no key and no network.

python examples/hello_world.py        # in this process
python examples/hello_world.py ray    # on Ray actors
"""

import sys

from beam_ray.keyed import (
    ActivationContext,
    AgentConfig,
    AgentEnvelope,
    Complete,
    FakeLLM,
    LlmRequest,
    RunAgent,
    RunAgentOutputs,
    match_any,
    respond_with,
)

GREETING = b"Hello from the beam-ray runtime!"


def make_provider() -> FakeLLM:
    """For a real model, return its settings or any BaseLLM, and name the model in the request."""
    return FakeLLM([(match_any(), respond_with(GREETING))])


async def greeter(ctx: ActivationContext) -> Complete:
    reply = await ctx.call_model(LlmRequest(model_id="fake-model", messages=[ctx.single_event.decode()]))
    return Complete(output=reply.response)


def main(runtime: str | None = None) -> RunAgentOutputs:
    events = [AgentEnvelope(entity_key=b"user-1", event_time_ms=1_000, external_event=b"hello")]
    outputs = events | RunAgent(greeter, config=AgentConfig(provider_factory=make_provider), runtime=runtime)
    for output in outputs.output:
        print(output)
    return outputs


if __name__ == "__main__":
    main(*sys.argv[1:])
