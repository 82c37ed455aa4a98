"""The providers' wire formats, as pure functions on JSON: Chat Completions, Responses and Anthropic's Messages."""

from beam_ray.models.wire.base import Body, Format, decode, objects
from beam_ray.models.wire.chat import Chat
from beam_ray.models.wire.messages import AnthropicMessages
from beam_ray.models.wire.responses import Responses

__all__ = ["CHAT", "FORMATS", "MESSAGES", "RESPONSES", "Body", "Format", "decode", "detect"]

CHAT, RESPONSES, MESSAGES = Chat(), Responses(), AnthropicMessages()
FORMATS: dict[str, Format] = {each.path: each for each in (CHAT, RESPONSES, MESSAGES)}


def detect(body: Body) -> Format:
    """The format of a logged request or response. A plain chat reads the same in two, so prefer its response."""
    if "choices" in body:
        return CHAT
    if "messages" not in body:
        if body.keys() & {"input", "instructions", "previous_response_id", "output"}:
            return RESPONSES
        return MESSAGES if body.get("type") == "message" or "stop_reason" in body else CHAT
    messages, tools = objects(body["messages"]), objects(body.get("tools"))
    if any("function" in tool for tool in tools) or any(m.get("role") in ("system", "tool") for m in messages):
        return MESSAGES if "system" in body else CHAT
    blocks = [block for message in messages for block in objects(message.get("content"))]
    anthropic = (
        body.keys() & {"system", "stop_sequences", "output_config", "anthropic_version"}
        or any("name" in tool for tool in tools)
        or any("source" in block or block.get("type") in ("tool_use", "tool_result") for block in blocks)
        or ("max_tokens" in body and str(body.get("model")).startswith("claude"))
    )
    return MESSAGES if anthropic else CHAT
