"""How a case came to its answer: its recipe's steps, the model's replies, and its tools' runs."""

from collections.abc import Iterator
from typing import NamedTuple

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import as_text, json_text
from relaycli.core.schemas.answer import ANSWER_TOOL
from relaycli.core.types import ToolResultPart
from relaycli.engine.results import SendResult
from relaycli.runs.output.outcomes import RowOutcome


class CaseStep(NamedTuple):
    """One thing that happened, as a reader is shown it."""

    title: str
    text: str
    is_error: bool = False


def steps_of(outcome: RowOutcome) -> list[CaseStep]:
    """List what happened, unless a single reply is all of it and is the answer."""
    if not outcome.steps:
        ending = outcome.result or outcome.error
        steps = list(_calls_of(ending, "")) if ending else []
        return steps if len(steps) > 1 or outcome.error else []
    steps = []
    for name, ending in outcome.steps.items():
        if ending is None:
            steps.append(CaseStep(name, "(skipped)"))
            continue
        steps += _calls_of(ending, f"{name}: ")
        if isinstance(ending, ModelInvocationError):
            steps.append(CaseStep(f"{name}: failed", ending.summary, is_error=True))
    return steps


def _calls_of(ending: SendResult | ModelInvocationError, prefix: str) -> Iterator[CaseStep]:
    results = _tool_results(ending)
    for number, reply in enumerate(ending.replies, 1):
        title = f"{prefix}reply {number}"
        if reply.output_text:
            yield CaseStep(title, reply.output_text)
        for call in reply.tool_calls:
            result = next((each for each in results if each.id == call.id), None)
            if result is None and call.name == ANSWER_TOOL:
                yield CaseStep(title, json_text(call.input))
                continue
            yield CaseStep(f"{title} calls {call.name}", json_text(call.input))
            if result:
                results.remove(result)  # Some servers give every call the same id.
                text = as_text(result.output)
                yield CaseStep(f"{prefix}{call.name} returns", text, bool(result.is_error))


def _tool_results(ending: SendResult | ModelInvocationError) -> list[ToolResultPart]:
    if isinstance(ending, SendResult):
        return [result for step in ending.steps for result in step.tool_results]
    contents = (message.content for message in ending.messages if message.role == "tool")
    return [part for content in contents for part in content if isinstance(part, ToolResultPart)]
