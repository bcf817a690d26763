"""Tool calls that a server left in the text, because it does not know its model's markup."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.types import ModelTool

# This markup, of Hermes, Qwen, Granite, Nemotron, Mistral, Llama and Phi, can hold plain JSON.
_JSON_OPENERS = (
    r"<tool_calls?>|<\|tool_call\|>|<TOOLCALL>|\[TOOL_CALLS\]|<\|python_tag\|>|functools(?=\[\{)"
)
_JSON_CLOSERS = r"</tool_calls?>|</TOOLCALL>|<\|eo[mt]_id\|>"
# The others are only recognised.
_OTHER_OPENERS = (
    r"<function=|<function_calls>|<(?:minimax|seed):tool_call>|<\|tool_call>|<\|open\|>tools"
    r"|<\|tool_calls?_(?:section_)?(?:begin|start)\|>|<\|START_ACTION\|>"
    r"|<\|channel\|>commentary to=|<\uff5ctool\u2581calls?\u2581begin\uff5c>|<\uff5cDSML\uff5c"
)
# A marker that is only mentioned has no call after it.
_MARKUP = rf"(?:{_JSON_OPENERS}|{_OTHER_OPENERS})(?=\s*[{{\[<]|\n?[\w.:-]+(?:[\[<({{>]|\s[<{{]))"


class TextCalls(NamedTuple):
    """The calls at the end of a text, by name and arguments, and what was said before them."""

    preamble: str
    calls: list[tuple[str, JsonObject]]


def has_call_markup(text: str) -> bool:
    """Whether the text holds a call, outside of code."""
    return markup_start(text) is not None


def calls_in_text(text: str, tools: Iterable[ModelTool], prompt: str) -> TextCalls | None:
    """Read the calls that end `text`, or that are all of it. Return `None` if there is doubt."""
    start = markup_start(text)
    pieces = [text] if start is None else re.split(f"{_JSON_OPENERS}|{_JSON_CLOSERS}", text[start:])
    try:
        values = [_parse_call(piece.strip()) for piece in pieces if piece.strip()]
        listed = [each for v in values for each in (v if isinstance(v, list) else [v])]
        calls = [_name_and_arguments(each) for each in listed]
    except ValueError:
        return None
    names = {name for name, _ in calls}
    if (
        not names
        or names - {tool.name for tool in tools}
        or any(_is_called_in(prompt, n) for n in names)
    ):
        return None
    return TextCalls(text[: start or 0].strip(), calls)


def _is_called_in(prompt: str, name: str) -> bool:
    """Whether the prompt holds a call of this tool, which must not run just for being quoted."""
    quoted = re.escape(name)
    return bool(
        re.search(rf"""name\\?["']\s*:\s*\\?["']{quoted}\\?["']|{quoted}\[ARGS\]""", prompt)
    )


def markup_start(text: str) -> int | None:
    """Return where the first call outside of code begins, if there is one."""
    backticks = counted_to = 0
    for found in re.finditer(_MARKUP, text):
        backticks += text.count("`", counted_to, found.start())
        counted_to = found.start()
        line_start = text.rfind("\n", 0, counted_to) + 1
        if backticks % 2 == 0 and not text.startswith(("    ", "\t"), line_start):
            return counted_to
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
