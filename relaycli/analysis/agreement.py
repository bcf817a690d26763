"""Whether two answers to one request agree."""

from contextlib import suppress
from typing import Literal

from relaycli.core.answers import parse_json_answer
from relaycli.core.digest import canonical_json
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

Agreement = Literal["same", "text-differs", "changed", "failed"]


def _split_answer(
    request: ModelInvocationRequest, reply: ModelInvocationResult
) -> tuple[list[str], str]:
    """Split a reply into what a program would act on, and free text. Call ids and order are
    ignored.
    """
    values = sorted(f"{call.name} {canonical_json(call.input)}" for call in reply.tool_calls)
    text = reply.with_reasoning_apart().output_text.strip()
    with suppress(ValueError):
        if not values and isinstance(value := parse_json_answer(text), dict | list):
            forced = request.forced_tool
            return [f"{forced.name if forced else ''} {canonical_json(value)}".lstrip()], ""
    return values, text


def agreement(
    request: ModelInvocationRequest, old: ModelInvocationResult, new: ModelInvocationResult
) -> Agreement:
    """Compare two replies to `request`."""
    (old_values, old_text), (new_values, new_text) = (
        _split_answer(request, old),
        _split_answer(request, new),
    )
    if (old_values, old_text, old.cut, old.refused) == (new_values, new_text, new.cut, new.refused):
        return "same"
    is_no_answer = new.cut or new.refused or not (new_values or new_text)
    return "changed" if is_no_answer or old_values != new_values else "text-differs"


def answer_text(request: ModelInvocationRequest, reply: ModelInvocationResult) -> str:
    """Return an answer as it is compared, with spaces added so that a word diff is readable."""
    values, text = _split_answer(request, reply)
    spaced = [value.replace('":', '": ').replace(',"', ', "') for value in values]
    ending = f"[{reply.stop_reason}]" if reply.cut or reply.refused else ""
    return "\n".join(filter(None, [text, *spaced, ending]))
