"""Translating `provider_options` from chat completions to the Responses API."""

from collections.abc import Mapping
from typing import Any

from relaycli.core.plumbing.jsontext import JsonObject

RESPONSES_ONLY = frozenset({"reasoning", "text", "include", "truncation", "max_output_tokens"})
"""Options by which a profile shows that it was written for this format."""

_NESTED = {"reasoning_effort": ("reasoning", "effort"), "verbosity": ("text", "verbosity")}
_CHAT_ONLY = (
    *("seed", "stop", "n", "presence_penalty", "frequency_penalty", "logit_bias", "logprobs"),
    *("prediction", "modalities", "audio", "stream_options", "web_search_options"),
)


def from_chat_options(options: Mapping[str, Any]) -> tuple[JsonObject, list[str]]:
    """Return the translated options, and a warning for each that has no equivalent."""
    # The default would have the provider keep the conversation.
    own: JsonObject = {"store": False}
    own |= {name: value for name, value in options.items() if name not in _CHAT_ONLY}
    for name, (group, member) in _NESTED.items():
        if name in own:
            own[group] = {member: own.pop(name)} | (own.get(group) or {})
    for name in own.keys() & {"max_tokens", "max_completion_tokens"}:
        own.setdefault("max_output_tokens", own.pop(name))
    if "response_format" in own:
        own["text"] = {"format": _flattened(own.pop("response_format"))} | (own.get("text") or {})
    if isinstance(own.get("tools"), list):
        own["tools"] = [_flattened(tool) for tool in own["tools"]]
    if "tool_choice" in own:
        own["tool_choice"] = _flattened(own["tool_choice"])
    lost = [name for name in options if name in _CHAT_ONLY and name != "stream_options"]
    return own, [f"UNSUPPORTED_OPTION: the Responses API takes no {name}" for name in lost]


def _flattened(value: Any) -> Any:
    """Lift out the members that chat completions nests under the name of their type."""
    inner = value.get(str(value.get("type"))) if isinstance(value, dict) else None
    if not isinstance(inner, dict):
        return value
    defaults = {"strict": False} if inner.keys() & {"parameters", "schema"} else {}
    return {"type": value["type"], **defaults, **inner}
