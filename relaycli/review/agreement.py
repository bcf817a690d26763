"""Whether two answers to one request agree."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from relaycli.core.answers import parse_json_answer
from relaycli.core.digest import canonical_json
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

Agreement = Literal["same", "text-differs", "changed", "failed"]


def json_values(
    request: ModelInvocationRequest, reply: ModelInvocationResult
) -> list[tuple[str, object]]:
    """Return what a program would act on: each call's name and arguments, or the text's value."""
    with suppress(ValueError):
        text = "" if reply.tool_calls else reply.with_reasoning_apart().output_text.strip()
        if text and isinstance(value := parse_json_answer(text), dict | list):
            return [(request.forced_tool.name if request.forced_tool else "", value)]
    return [(call.name, call.input) for call in reply.tool_calls]


def pick_fields(value: object, fields: Sequence[str]) -> JsonObject:
    """Return the named fields that a value has. A name may be a dotted path."""
    found = {}
    for field in fields:
        inner = value
        is_literal = isinstance(value, dict) and field in value
        for step in [field] if is_literal else field.split("."):
            if not (isinstance(inner, dict) and step in inner):
                break
            inner = inner[step]
        else:
            found[field] = inner
    return found


def _split_answer(
    request: ModelInvocationRequest, reply: ModelInvocationResult, fields: Sequence[str]
) -> tuple[list[str], str]:
    """Split a reply into values and free text. Call ids and order are ignored.

    A value that has any of `fields` is cut down to them, and then no text counts.
    """
    values, has_fields = [], False
    for name, value in json_values(request, reply):
        selected = pick_fields(value, fields)
        has_fields |= bool(selected)
        values.append(f"{name} {canonical_json(selected or value)}".lstrip())
    text_is_value = values and not reply.tool_calls
    text = "" if has_fields or text_is_value else reply.with_reasoning_apart().output_text.strip()
    return sorted(values), text


def agreement(
    request: ModelInvocationRequest,
    old: ModelInvocationResult,
    new: ModelInvocationResult,
    fields: Sequence[str] = (),
) -> Agreement:
    """Compare two replies to `request`."""
    old_values, old_text = _split_answer(request, old, fields)
    new_values, new_text = _split_answer(request, new, fields)
    if (old_values, old_text, old.cut, old.refused) == (new_values, new_text, new.cut, new.refused):
        return "same"
    is_no_answer = new.cut or new.refused or not (new_values or new_text)
    return "changed" if is_no_answer or old_values != new_values else "text-differs"


def answer_text(
    request: ModelInvocationRequest, reply: ModelInvocationResult, fields: Sequence[str] = ()
) -> str:
    """Return an answer as it is compared, with spaces added so that a word diff is readable."""
    values, text = _split_answer(request, reply, fields)
    spaced = [value.replace('":', '": ').replace(',"', ', "') for value in values]
    ending = f"[{reply.stop_reason}]" if reply.cut or reply.refused else ""
    return "\n".join(filter(None, [text, *spaced, ending]))
