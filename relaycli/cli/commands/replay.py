"""`relay replay`"""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relaycli.analysis.against import Comparison, compare_against
from relaycli.cassette.file import Damage, Line
from relaycli.cassette.records import recorded_result, sound_lines, verified_lines
from relaycli.cassette.store import Cassette
from relaycli.cli import figures, output
from relaycli.cli.app import FAILURES_FOUND
from relaycli.cli.comparisons import (
    Tally,
    comparison_json,
    comparison_text,
    html_page,
    html_section,
)
from relaycli.cli.destination import Destination
from relaycli.cli.loop import run_async
from relaycli.cli.options import AsJson, TargetOptions
from relaycli.cli.progress import Progress
from relaycli.cli.transcript import transcript
from relaycli.core.errors import UsageError
from relaycli.core.runtime import ModelInvocationOptions
from relaycli.core.types import ModelMessage
from relaycli.engine.pricing import Bill
from relaycli.layers.retry import RETRY_TRANSIENT
from relaycli.plumbing.jsontext import JsonObject


@dataclass(kw_only=True)
class Command(TargetOptions):
    """Alone, it checks every digest, prints a transcript, and exits 0 if the files are sound.
    With --against it sends each recorded request to another model, runs no tool, and like diff
    exits 1 on any difference.
    """

    cassettes: Annotated[list[Path], Argument(metavar="CASSETTE...", help="The files to play.")]
    as_json: AsJson = False
    against: Annotated[
        str | None, Option("--against", metavar="TARGET", help="The model to compare with.")
    ] = None
    ignore_text: Annotated[
        bool, Option("--ignore-text", help="Let answers pass that differ only in free text.")
    ] = False
    record: Annotated[
        Path | None,
        Option("--record", metavar="FILE", help="Append the new answers to a cassette."),
    ] = None
    html: Annotated[
        Path | None, Option("--html", metavar="FILE", help="Write the comparison as a web page.")
    ] = None

    def run(self) -> int:
        if target := self.against:
            self.require_trust()
            return run_async(lambda: self._compare(target))
        if self.ignore_text or self.record or self.html or self.base_url or self.api_key_env:
            raise UsageError("Without --against, the only option of `relay replay` is --json")
        sound = [self._play(path) for path in self.cassettes]
        return 0 if all(sound) else FAILURES_FOUND

    def _play(self, path: Path) -> bool:
        damaged, player = 0, _Player()
        with open(output.STDOUT, "wb", closefd=False) as buffered:
            for line in verified_lines(path, reads_request=not self.as_json):
                if isinstance(line, Damage):
                    damaged += not line.torn
                    (output.warn if line.torn else output.error)(line.describe(path))
                elif line.kind == "invocation" and self.as_json:
                    digest, result = line.data["requestDigest"], line.data["result"]
                    buffered.write(output.json_line({"requestDigest": digest, "result": result}))
                elif line.kind == "invocation":
                    player.play(line, path)
        if not self.as_json:
            state = figures.counted(damaged, "damaged line") if damaged else "every digest holds"
            calls = f"{path}: {figures.counted(player.bill.calls, 'call')}"
            output.line(figures.joined(calls, figures.totals(player.bill), state), "bold")
        return not damaged

    async def _compare(self, target: str) -> int:
        # Read whole, so that damage is found before anything is paid for.
        read = ((path, line) for path in self.cassettes for line in sound_lines(path))
        if not (lines := [(path, line) for path, line in read if line.kind == "invocation"]):
            raise UsageError("There is no recorded call to compare")
        models = {"{provider}:{model}".format_map(line.data["result"]) for _, line in lines}
        tally, sections = Tally(models.pop() if len(models) == 1 else "recorded", target), []
        progress = Progress(len(lines), "calls")

        async def emit(comparison: Comparison) -> None:
            tally.add(comparison)
            if self.html:
                sections.append(html_section(comparison, tally.names))
            await progress.write(
                output.json_line(comparison_json(comparison))
                if self.as_json
                else comparison_text(comparison, tally.names).encode()
            )
            progress.update(tally.verdicts.total())

        options = ModelInvocationOptions(
            retry=RETRY_TRANSIENT, on_notice=progress.notice, on_status=progress.status
        )
        page = Destination(self.html, [*self.cassettes, self.record]) if self.html else None
        cassette = Cassette(self.record, "record", on_notice=output.warn) if self.record else None
        with page or nullcontext(), cassette or nullcontext(), progress:
            async with self.runner([target], cassette) as runner:
                if error := await compare_against(runner, target, lines, options, emit):
                    raise error
            if page:
                page.write(html_page(tally, sections).encode())
                page.commit()
        if self.as_json:
            output.note(tally.agreement())
        else:
            output.line()
            tally.show()
        return 0 if tally.passes(ignore_text=self.ignore_text) else FAILURES_FOUND


class _Player:
    """Prints each call without the history that it shares with the call before."""

    def __init__(self) -> None:
        self.bill = Bill()
        self._shown: list[JsonObject] = []

    def play(self, line: Line, path: Path) -> None:
        reply, messages = recorded_result(line), line.data["request"]["messages"]
        continues = len(messages) > len(self._shown) and messages[: len(self._shown)] == self._shown
        new = messages[len(self._shown) :] if continues else messages
        said = [*map(ModelMessage.model_validate, new), reply.to_message()]
        if continues and self._shown and said[0].role == "assistant":
            del said[0]
        self._shown = messages
        self.bill.add(reply)
        ending = f"stopped: {reply.stop_reason}" if reply.cut or reply.refused else ""
        facts = figures.speaker(reply), figures.totals(Bill.of([reply])), ending
        output.line(figures.joined(f"{path}:{line.number}", *facts), "dim")
        output.write(transcript(said))
        for warning in reply.warnings or ():
            output.line(warning, "yellow")
        output.line()
