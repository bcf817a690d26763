"""Showing a single run that takes several turns."""

from relaycli.cli.render import figures, output
from relaycli.cli.render.run import format_json, print_json_answer
from relaycli.cli.render.tallies import show_tallies, summarise_preview
from relaycli.cli.render.turn import TurnView, show_sources
from relaycli.cli.signals import graceful_stop
from relaycli.core.plumbing.text import counted
from relaycli.engine.front_end import CassetteChoice
from relaycli.runs.batch.single_row import SingleRow


async def show_row(row: SingleRow, *, fresh: bool, as_json: bool) -> None:
    """Run the row. Its answer goes to stdout, and its progress and usage to stderr."""
    run, structured = row.run, row.task.json_schema is not None

    def stop() -> None:
        run.stop.cancel()
        view.notice("Stopping once the calls in flight are kept. Ctrl-C again drops them.")

    with TurnView(run.events, stream=False) as view, graceful_stop(stop):
        result = await row.answer(fresh=fresh)
        if not (as_json or structured):
            view.text(result.text)
    if as_json or structured:
        print_json_answer(result, structured=structured, as_json=as_json)
    show_sources(result)
    for warning in result.warnings:
        output.warn(warning)
    replayed = figures.replayed(
        sum(reply.replayed for reply in result.replies),
        from_cassette=bool(row.task.setting.cassette.path),
    )
    calls = counted(len(result.steps), "call") + replayed
    models = ", ".join(dict.fromkeys(map(figures.model_label, result.replies)))
    output.note(figures.joined(models, calls, figures.usage(run.budget.bill)))
    show_tallies(row.summary)


async def preview_row(row: SingleRow, cassette: CassetteChoice | None) -> None:
    """Print the requests that are known ahead, and what they would cost."""
    async with row.task.preview(None, cassette, provider_batch=False) as preview:
        output.write(format_json(preview.describe(row.input, 0)))
    output.note(f"1 input, {preview.cached} cached; {summarise_preview(preview)}")
    show_tallies(preview.summary())
