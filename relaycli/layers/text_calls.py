"""Tool calls that a server left in the text, because it does not know its model's markup."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from relaycli.core.answers import parse_json_answer
from relaycli.core.types import ModelTool
from relaycli.plumbing.jsontext import JsonObject, parse_json

# The markup of Hermes and Qwen, Mistral, Llama and Granite can hold plain JSON, which is read.
_JSON_OPENERS = r"<tool_call>|<\|tool_call\|>|\[TOOL_CALLS\]|<\|python_tag\|>"
_JSON_CLOSERS = r"</tool_call>|<\|eo[mt]_id\|>"
# The others are only recognised.
_OTHER_OPENERS = (
    r"<function=|<function_calls>|<minimax:tool_call>|<seed:tool_call>|<\|tool_call>"
    r"|<\|tool_calls?_(?:section_)?begin\|>|<\|START_ACTION\|>|<\|open\|>tools"
    r"|<\|channel\|>commentary to=|<\uff5ctool\u2581calls?\u2581begin\uff5c>|<\uff5cDSML\uff5c"
)
# A sentence that mentions a marker has a space or a quote before it, and words after it.
_MARKUP = (
    rf"(?:^ {{0,4}}|(?<=[.:!]) |(?<=[^\s`'\"(]))({_JSON_OPENERS}|{_OTHER_OPENERS})(?! [a-z]|[`,.])"
)


class TextCalls(NamedTuple):
    """The calls at the end of a text, by name and arguments, and what was said before them."""

    preamble: str
    calls: list[tuple[str, JsonObject]]


def has_call_markup(text: str, prompt: str) -> bool:
    """Whether the text tries to call a tool. Code, and what the prompt also holds, is quotation."""
    return (start := _markup_start(text)) is not None and not _is_quoted(text[start:], prompt)


def calls_in_text(text: str, tools: Iterable[ModelTool], prompt: str) -> TextCalls | None:
    """Read the calls that end `text`. Return `None` unless all of them are beyond doubt."""
    start = _markup_start(text)
    try:
        if start is None:
            values = [parse_json_answer(text)]
        else:
            pieces = re.split(f"{_JSON_OPENERS}|{_JSON_CLOSERS}", text[start:])
            values = [_parse_call(piece.strip()) for piece in pieces if piece.strip()]
        listed = [each for v in values for each in (v if isinstance(v, list) else [v])]
        calls = [_name_and_arguments(each) for each in listed]
    except ValueError:
        return None
    # With no markup, only a tool's name tells a call from an answer in JSON.
    is_sure = start is not None or {name for name, _ in calls} <= {tool.name for tool in tools}
    is_quoted = _is_quoted(text[start:], prompt)
    return (
        TextCalls(text[: start or 0].strip(), calls)
        if calls and is_sure and not is_quoted
        else None
    )


def _is_quoted(markup: str, prompt: str) -> bool:
    """A call that a document holds must not run because the model repeats it."""
    first_call = re.split(_JSON_CLOSERS, markup, maxsplit=1)[0]
    return "".join(first_call.split()) in "".join(prompt.split())


def _markup_start(text: str) -> int | None:
    backticks = counted_to = 0
    for found in re.finditer(_MARKUP, text, re.MULTILINE):
        backticks += text.count("`", counted_to, found.start())
        counted_to = found.start()
        if backticks % 2 == 0:
            return found.start(1)
    return None


def _parse_call(text: str) -> Any:
    if named := re.match(r"([\w-]+)\[ARGS\]", text):
        return {"name": named[1], "arguments": parse_json(text[named.end() :])}
    return parse_json(text)


def _name_and_arguments(call: Any) -> tuple[str, JsonObject]:
    match call:
        case {"name": str(name), "arguments": dict(arguments)}:
            return name, arguments
        case {"name": str(name), "parameters": dict(arguments)} if "description" not in call:
            return name, arguments
        case {"name": str(name), "arguments": str(text)}:
            return _name_and_arguments({"name": name, "arguments": parse_json(text)})
    raise ValueError("this is no call")
