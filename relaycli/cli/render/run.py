"""Showing one `relay run`."""

import json
from contextlib import suppress

from relaycli.cli.error_messages import WORDING
from relaycli.cli.render import output
from relaycli.cli.render.turn import TurnView, footer, show_sources
from relaycli.core.advice import Advice
from relaycli.core.errors import UnrecordedError
from relaycli.core.exit_codes import BAD_ANSWER
from relaycli.core.plumbing.jsontext import json_line, json_text
from relaycli.core.plumbing.text import printable
from relaycli.core.stop_reasons import stop_kind
from relaycli.engine.job import OpenJob, Prompt
from relaycli.engine.results import SendResult
from relaycli.runs.single import SingleRun

_ADVICE = {
    "cut": "Raise the cap with --max-output-tokens, or take such text with --allow-partial.",
    "unexplained": "If you know it to be complete, --allow-partial takes such text.",
    "lost-file": "--allow-partial takes the text without it.",
    "step-limit": "Allow more with --max-steps.",
}


async def show_run(
    single: SingleRun, job: OpenJob, *, stream: bool | None, as_json: bool
) -> SendResult:
    """Run a prompt, showing its progress on stderr and its answer on stdout."""
    structured = job.options.schema is not None
    if output.is_terminal(output.STDOUT):
        stream = stream is not False
    else:  # What a model says before it calls a tool is no part of the answer.
        stream = bool(stream and not job.options.tools)
    with TurnView(single.run.events, stream=stream and not as_json) as view:
        if notice := job.withheld_notice(single.prompt):
            view.notice(notice)
        try:
            result = await single.answer(job, **view.callbacks)
        except UnrecordedError as error:
            if not view.has_shown_text:
                calls = (json_text(call.input) for call in error.result.tool_calls)
                view.text(error.result.output_text or "\n".join(calls))
            raise
        has_value = structured and not result.shortfall
        if result.text and not (as_json or has_value or view.has_shown_text):
            view.text(result.text)
    if as_json or has_value:
        print_json_answer(result, structured=structured, as_json=as_json)
    return result


def print_json_answer(result: SendResult, *, structured: bool, as_json: bool) -> None:
    """Print the answer's value, or the whole result if `as_json`. A closed pipe is ignored."""
    value = result.to_json(structured=structured) if as_json else result.output
    with suppress(BrokenPipeError):
        output.write(format_json(value))


def report_run(result: SendResult) -> int:
    """Print the warnings and the usage of a finished run. Return its exit code."""
    show_sources(result)
    for warning in result.warnings:
        output.warn(warning)
    output.note(footer(result))
    if shortfall := result.shortfall:
        is_unexplained = stop_kind(result.steps[-1].reply.stop_reason) == "other"
        advice = _ADVICE.get("unexplained" if is_unexplained else shortfall.kind, "")
        output.error(f"{shortfall.message}. {advice}".rstrip())
        return BAD_ANSWER
    return 0


def warn_if_too_long(job: OpenJob, prompt: Prompt) -> None:
    """In a dry run, say so if a prompt is past the model's window."""
    from relaycli.runs.estimate import Estimate

    estimate = Estimate(job.runner.lead_profile(job.options.profile))
    estimate.add(job.first_request(prompt), None)
    if estimate.too_long:
        output.warn(f"The input will not fit the model's window. {WORDING[Advice.SPLIT]}")


def format_json(value: object) -> bytes:
    """Format a value as one line for a pipe, and indented for a person."""
    if not output.is_terminal(output.STDOUT):
        return json_line(value)
    return f"{printable(json.dumps(value, indent=2, ensure_ascii=False))}\n".encode()
