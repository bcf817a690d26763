"""Showing one `relay run`."""

import json
from contextlib import suppress

from relaycli.cli.error_messages import WORDING
from relaycli.cli.render import figures, output
from relaycli.cli.render.tallies import show_forecast, show_tallies
from relaycli.cli.render.turn import TurnView, footer, show_sources
from relaycli.cli.signals import graceful_stop
from relaycli.core.advice import worded
from relaycli.core.errors import UnrecordedError
from relaycli.core.exit_codes import BAD_ANSWER
from relaycli.core.plumbing.jsontext import json_line, json_text
from relaycli.core.plumbing.text import counted, printable
from relaycli.core.stop_reasons import stop_kind
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.results import SendResult
from relaycli.runs.single import SingleRun

_ADVICE = {
    "cut": "Raise the cap with --max-output-tokens, or take such text with --allow-partial.",
    "unexplained": "If you know it to be complete, --allow-partial takes such text.",
    "lost-file": "--allow-partial takes the text without it.",
    "step-limit": "Allow more with --max-steps.",
}


async def show_run(
    single: SingleRun, *, stream: bool | None, as_json: bool, raw: bool
) -> SendResult:
    """Run one input, showing its progress on stderr and its answer on stdout."""
    structured = single.task.json_schema is not None
    extracts = single.task.job.options.extract
    if not single.is_lone_call or as_json or extracts:
        stream = False
    elif output.is_terminal(output.STDOUT):
        stream = stream is not False
    else:  # What a model says before it calls a tool is no part of the answer.
        stream = bool(stream and not single.task.job.tools)
    with TurnView(single.run.events, stream=stream, raw=raw or extracts) as view:
        try:
            result = await _answer(single, view)
        except UnrecordedError as error:
            if extracts:
                view.notice(error.result.output_text)
            elif single.is_lone_call and not view.has_shown_text:
                calls = (json_text(call.input) for call in error.result.tool_calls)
                view.text(error.result.output_text or "\n".join(calls))
            raise
        has_value = structured and not result.shortfall
        if extracts and result.shortfall and not as_json:
            view.notice(result.text)  # Not on stdout, which may be piped into a shell.
        elif result.text and not (as_json or has_value or view.has_shown_text):
            view.text(result.text)
    if as_json or has_value:
        print_json_answer(result, structured=structured, as_json=as_json)
    return result


async def _answer(single: SingleRun, view: TurnView) -> SendResult:
    if single.is_lone_call:
        return await single.answer(view.callbacks)

    def stop() -> None:
        single.run.stop.cancel()
        view.notice("Stopping once the calls in flight are kept. Ctrl-C again drops them.")

    with graceful_stop(stop):
        return await single.answer()


async def show_dry_run(single: SingleRun, cassette: CassetteChoice) -> int:
    """Print the requests that are known ahead. For several turns, also what they would cost."""
    from relaycli.runs.batch.forecast import forecast_one

    forecast = await forecast_one(single, cassette, lambda each: output.write(format_json(each)))
    if not single.is_lone_call:
        show_forecast(forecast, "input")
        return 0
    for warning in forecast.warnings:
        output.warn(worded(warning, WORDING))
    return 0


def print_json_answer(result: SendResult, *, structured: bool, as_json: bool) -> None:
    """Print the answer's value, or the whole result if `as_json`. A closed pipe is ignored."""
    value = result.to_json(structured=structured) if as_json else result.output
    with suppress(BrokenPipeError):
        output.write(format_json(value))


def report_run(single: SingleRun, result: SendResult) -> int:
    """Print the warnings and the usage of a finished run. Return its exit code."""
    show_sources(result)
    for warning in result.warnings:
        output.warn(warning)
    output.note(footer(result) if single.is_lone_call else _footer_of_turns(single, result))
    show_tallies(single.summary.tallies())
    if shortfall := result.shortfall:
        is_unexplained = stop_kind(result.steps[-1].reply.stop_reason) == "other"
        advice = _ADVICE.get("unexplained" if is_unexplained else shortfall.kind, "")
        output.error(f"{shortfall.message}. {advice}".rstrip())
        return BAD_ANSWER
    return 0


def _footer_of_turns(single: SingleRun, result: SendResult) -> str:
    replayed = figures.replayed(
        sum(reply.replayed for reply in result.replies),
        from_cassette=bool(single.task.setting.cassette.path),
    )
    calls = counted(len(result.steps), "call") + replayed
    models = ", ".join(dict.fromkeys(map(figures.model_label, result.replies)))
    return figures.joined(models, calls, figures.usage(single.run.budget.bill))


def format_json(value: object) -> bytes:
    """Format a value as one line for a pipe, and indented for a person."""
    if not output.is_terminal(output.STDOUT):
        return json_line(value)
    return f"{printable(json.dumps(value, indent=2, ensure_ascii=False))}\n".encode()
