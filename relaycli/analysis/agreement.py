"""Whether two answers to one request agree."""

from contextlib import suppress
from typing import Literal

from relaycli.core.answers import parse_json_answer
from relaycli.core.digest import canonical_json
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

Verdict = Literal["same", "text-differs", "changed", "failed"]


def _substance(
    request: ModelInvocationRequest, reply: ModelInvocationResult
) -> tuple[list[str], str]:
    """What a program would act on, and the free text. Call ids and their order do not count."""
    acts = sorted(f"{call.name} {canonical_json(call.input)}" for call in reply.tool_calls)
    text = reply.with_reasoning_apart().output_text.strip()
    with suppress(ValueError):
        if not acts and isinstance(value := parse_json_answer(text), dict | list):
            forced = request.forced_tool
            return [f"{forced.name if forced else ''} {canonical_json(value)}".lstrip()], ""
    return acts, text


def verdict(
    request: ModelInvocationRequest, old: ModelInvocationResult, new: ModelInvocationResult
) -> Verdict:
    (old_acts, old_text), (new_acts, new_text) = _substance(request, old), _substance(request, new)
    if (old_acts, old_text, old.cut, old.refused) == (new_acts, new_text, new.cut, new.refused):
        return "same"
    is_no_answer = new.cut or new.refused or not (new_acts or new_text)
    return "changed" if is_no_answer or old_acts != new_acts else "text-differs"


def answer_text(request: ModelInvocationRequest, reply: ModelInvocationResult) -> str:
    """An answer as it is compared, with spaces for a word diff to hold on to."""
    acts, text = _substance(request, reply)
    spaced = [act.replace('":', '": ').replace(',"', ', "') for act in acts]
    ending = f"[{reply.stop_reason}]" if reply.cut or reply.refused else ""
    return "\n".join(filter(None, [text, *spaced, ending]))
