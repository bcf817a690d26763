"""`relay cassette`"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relaycli.analysis.against import Comparison
from relaycli.cassette.file import Line, open_for_reading
from relaycli.cassette.records import recorded_result, sound_lines
from relaycli.cassette.upkeep import current_lines, rewrite
from relaycli.cli import figures, output
from relaycli.cli.app import FAILURES_FOUND
from relaycli.cli.comparisons import Tally, comparison_text
from relaycli.cli.options import AsJson, ProfilesOptions
from relaycli.core.errors import UsageError
from relaycli.engine.pricing import Bill

Cassettes = Annotated[list[Path], Argument(metavar="CASSETTE...")]


def _require_files(*paths: Path) -> None:
    """These commands read a file twice, which a pipe would not survive."""
    for path in paths:
        open_for_reading(path).close()
        if not path.is_file():
            raise UsageError(f"{path} is not a regular file")


@dataclass(kw_only=True)
class Stats(ProfilesOptions):
    """Show calls, tokens, cost and time for each model."""

    cassettes: Cassettes
    as_json: AsJson = False

    def run(self) -> None:
        _require_files(*self.cassettes)
        for path in self.cassettes:
            kinds: Counter[str] = Counter()
            bills: defaultdict[str, Bill] = defaultdict(Bill)
            for line in sound_lines(path):
                kinds[line.kind] += 1
                if line.kind == "invocation":
                    reply = recorded_result(line)
                    bills[f"{reply.provider}:{reply.model}"].add(reply)
            superseded = kinds.total() - sum(1 for _ in current_lines([path]))
            (self._print_json if self.as_json else self._print)(path, kinds, superseded, bills)

    def _print_json(
        self, path: Path, kinds: Counter[str], superseded: int, bills: dict[str, Bill]
    ) -> None:
        counts = {"calls": kinds["invocation"], "toolRuns": kinds["tool-outcome"]}
        models = {model: bill.to_json() for model, bill in bills.items()}
        summary = {"path": str(path), **counts, "supersededLines": superseded, "models": models}
        output.write(output.json_line(summary))

    def _print(
        self, path: Path, kinds: Counter[str], superseded: int, bills: dict[str, Bill]
    ) -> None:
        counts = (
            figures.counted(kinds["invocation"], "call"),
            figures.counted(kinds["tool-outcome"], "tool run"),
            figures.counted(superseded, "superseded line"),
        )
        output.line(f"{path}: {', '.join(counts)}")
        rows = [
            [
                model,
                f"{bill.calls:,}",
                figures.tokens(bill),
                figures.cost(bill) or "unknown",
                figures.duration(bill.latency_ms),
            ]
            for model, bill in bills.items()
        ]
        output.table([["MODEL", "CALLS", "TOKENS", "COST", "TIME"], *rows])


@dataclass(kw_only=True)
class Diff(ProfilesOptions):
    """Compare the answers that two cassettes hold, and exit 1 if they differ."""

    old: Annotated[Path, Argument(metavar="OLD")]
    new: Annotated[Path, Argument(metavar="NEW")]
    ignore_text: Annotated[
        bool, Option("--ignore-text", help="Let answers pass that differ only in free text.")
    ] = False

    def run(self) -> int:
        old, new = _latest_answers(self.old), _latest_answers(self.new)
        tally = Tally(str(self.old), str(self.new))
        for key in (key for key in old if key in new):
            tally.add(comparison := Comparison.of(self.old, old[key], recorded_result(new[key])))
            if comparison.verdict != "same":
                output.write(comparison_text(comparison, tally.names))
        for path, own, other in ((self.old, old, new), (self.new, new, old)):
            for line in (line for key, line in own.items() if key not in other):
                prompt = Comparison.of(path, line, recorded_result(line)).prompt
                output.line(f"only in {path}:{line.number}: {output.one_line(prompt, 50)}", "red")
        tally.show()
        agree = old.keys() == new.keys() and tally.passes(ignore_text=self.ignore_text)
        return 0 if agree else FAILURES_FOUND


def _latest_answers(path: Path) -> dict[tuple[str, int], Line]:
    lines = (line for line in sound_lines(path) if line.kind == "invocation")
    return {(line.data["requestDigest"], line.relay.get("occurrence", 0)): line for line in lines}


@dataclass(kw_only=True)
class Prune(ProfilesOptions):
    """Drop superseded records and torn lines. The file is replaced all at once."""

    cassettes: Cassettes

    def run(self) -> None:
        _require_files(*self.cassettes)
        for path in self.cassettes:
            before = sum(1 for _ in sound_lines(path))
            kept = rewrite(path, [path])
            output.note(f"{path}: kept {kept:,} of {figures.counted(before, 'line')}", None)


@dataclass(kw_only=True)
class Merge(ProfilesOptions):
    """Join cassettes. Where they hold the same call, the later one wins."""

    cassettes: Cassettes
    output_path: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The cassette to add to (default: stdout)."),
    ] = None

    def run(self) -> None:
        _require_files(*self.cassettes)
        if self.output_path is None:
            for line in current_lines(self.cassettes):
                output.write(output.json_line(line.data))
            return
        # What the output already holds goes first, so that nothing is lost by naming it.
        kept = rewrite(self.output_path, [self.output_path, *self.cassettes])
        output.note(f"{self.output_path}: {figures.counted(kept, 'line')}", None)


SUBCOMMANDS = {"stats": Stats, "diff": Diff, "prune": Prune, "merge": Merge}
