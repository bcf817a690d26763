"""Building a step's request from a turn's options and the messages so far."""

from collections.abc import Sequence

from relaycli.config.schema import ModelProfile
from relaycli.core.errors import UsageError, repeated
from relaycli.core.schemas.answer import ANSWER_TOOL
from relaycli.core.types import ModelInvocationRequest, ModelMessage, ModelToolChoice
from relaycli.engine.session_options import SessionOptions, ToolLike
from relaycli.engine.tools.base import DiscoverableTool, discovered

Tools = dict[str, DiscoverableTool]


def all_tools(options: SessionOptions) -> list[DiscoverableTool]:
    """Return a turn's tools, those that are still withheld included."""
    given = options.tools() if callable(options.tools) else options.tools
    tools = list(map(_as_tool, given))
    if not tools:
        return []
    names = [tool.name for tool in tools] + ([] if options.schema is None else [ANSWER_TOOL])
    if name := repeated(names):
        raise UsageError(f"Two tools are named '{name}'; rename one")
    return tools


def offered_tools(
    options: SessionOptions, profile: ModelProfile, messages: Sequence[ModelMessage]
) -> Tools:
    """Return the tools that the model is told of after these messages, by name."""
    tools, progressive = all_tools(options), options.progressive_tool_discovery
    if progressive is None:
        progressive = profile.progressive_tool_discovery is not False
    if tools and progressive:
        tools = discovered(tools, messages)
    return {tool.name: tool for tool in tools}


def withheld_notice(
    options: SessionOptions, profile: ModelProfile, messages: Sequence[ModelMessage]
) -> str:
    """Name the tools that are waiting for one of their keywords. Empty if there are none."""
    offered = offered_tools(options, profile, messages)
    withheld = (tool for tool in all_tools(options) if tool.name not in offered)
    listed = ", ".join(f"{t.name} ({', '.join(t.current_keywords())})" for t in withheld)
    return listed and f"Withheld until one of their keywords comes up: {listed}"


def build_request(
    options: SessionOptions, messages: Sequence[ModelMessage], tools: Tools
) -> ModelInvocationRequest:
    """Return the request, still without the tool that asks for a structured answer."""
    prompt = options.system_prompt
    system = [ModelMessage(role="system", content=prompt)] if prompt else []
    return ModelInvocationRequest(
        messages=[*system, *messages],
        tools=[tool.declaration for tool in tools.values()] or None,
        tool_choice=ModelToolChoice(type="auto") if tools else None,
        max_output_tokens=options.max_output_tokens,
        metadata={"packed": True} if options.is_packed else None,
        sampling=options.sampling,
    )


def is_packed(request: ModelInvocationRequest) -> bool:
    """Whether a row's request is to share a call with others."""
    return request.metadata == {"packed": True}


def _as_tool(tool: ToolLike) -> DiscoverableTool:
    if isinstance(tool, DiscoverableTool):
        return tool
    if not callable(tool):
        raise TypeError(f"a tool is a function or a DiscoverableTool, not {tool!r}")
    from relaycli.engine.tools.function import function_tool

    return function_tool(tool)
