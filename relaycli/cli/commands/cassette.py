"""`relay cassette`"""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Argument, Option

from relaycli.cli.recorder_options import MaskRules
from relaycli.cli.render import figures, output
from relaycli.cli.render.comparisons import comparison_text, print_tally
from relaycli.cli.render.review import markdown, print_review, review_page
from relaycli.cli.render.web_page import save_page
from relaycli.cli.shared_options import AsJson, Fields, IgnoreText, ProfilesOptions
from relaycli.core.errors import UsageError
from relaycli.core.exit_codes import FAILURES_FOUND
from relaycli.core.plumbing.jsontext import json_line
from relaycli.core.plumbing.text import counted, one_line
from relaycli.core.redaction import secrets_among
from relaycli.files.destination import Destination
from relaycli.review.calls import RecordedCalls
from relaycli.review.cassettes import CassetteStats, cassette_stats, pairs_by_request
from relaycli.review.comparison import Comparison, FieldChoice, VerdictCounts
from relaycli.review.review import Review
from relaycli.review.versions import Versions, cassettes_in, pair_files, pair_with_git
from relaycli.store.cassette_file import require_regular_files
from relaycli.store.records import recorded_result
from relaycli.store.upkeep import current_records, resolve_conflicts, rewrite
from relaycli.store.verify import valid_records

Cassettes = Annotated[list[Path], Argument(metavar="CASSETTE...")]


@dataclass(kw_only=True)
class Stats(ProfilesOptions):
    """Show calls, tokens, cost and time for each model."""

    cassettes: Cassettes
    as_json: AsJson = False

    def run(self) -> None:
        paths = cassettes_in(self.cassettes)
        require_regular_files(*paths)
        for stats in map(cassette_stats, paths):
            if self.as_json:
                output.write(json_line(stats.to_json()))
            else:
                self._print(stats)

    def _print(self, stats: CassetteStats) -> None:
        counts = (
            counted(stats.calls, "call"),
            counted(stats.tool_runs, "tool run"),
            counted(stats.superseded_lines, "superseded line"),
        )
        exchanges = figures.exchanges(stats.exchanges, stats.failed_exchanges)
        output.line(f"{stats.path}: {', '.join(filter(None, [exchanges, *counts]))}")
        rows = [
            [
                model,
                f"{bill.calls:,}",
                figures.tokens(bill),
                figures.cost(bill) or "unknown",
                figures.duration(bill.latency_ms),
            ]
            for model, bill in stats.bills.items()
        ]
        output.table([["MODEL", "CALLS", "TOKENS", "COST", "TIME"], *rows])


@dataclass(kw_only=True)
class Diff(ProfilesOptions):
    """Review two recordings, and exit 1 if their answers differ. Folders and --git pair calls by
    their place in their conversation, so a changed prompt is still compared.
    """

    old: Annotated[Path, Argument(metavar="OLD", help="A file or a folder.")]
    new: Annotated[
        Path | None, Argument(metavar="[NEW]", help="A file or a folder. Leave it out with --git.")
    ] = None
    git: Annotated[
        str | None, Option("--git", metavar="REF", help="Compare one path with this revision.")
    ] = None
    by_step: Annotated[
        bool, Option("--by-step", help="Pair two files' calls by their order, not by request.")
    ] = False
    ignore_text: IgnoreText = False
    fields: Fields = None
    as_json: AsJson = False
    markdown: Annotated[bool, Option("--markdown", help="Write for a pull request.")] = False
    html: Annotated[Path | None, Option("--html", metavar="FILE", help="Write a web page too.")] = (
        None
    )

    def run(self) -> int:
        if self.as_json and self.markdown:
            raise UsageError("Give only one of --json and --markdown")
        if (self.git is None) == (self.new is None):
            raise UsageError("Give OLD and NEW, or --git REF and one path")
        if self.new is None:
            with TemporaryDirectory(prefix="relay-") as scratch:
                files = pair_with_git(self.git or "", self.old, Path(scratch))
                return self._review(files, (self.git or "", str(self.old)), by_step=True)
        files, names = pair_files(self.old, self.new), (str(self.old), str(self.new))
        by_step = self.by_step or self.old.is_dir()
        if by_step or self.as_json or self.markdown or self.html:
            return self._review(files, names, by_step=by_step)
        return self._compare_side_by_side(self.new)

    def _review(self, files: list[Versions], names: tuple[str, str], *, by_step: bool) -> int:
        inputs = [path for each in files for path in (each.old, each.new)]
        with (
            Destination(self.html, inputs) if self.html else nullcontext() as page,
            Review(files, names, self.fields or (), by_step=by_step) as review,
        ):
            if page:
                save_page(page, review_page(review))
            if self.as_json:
                for change in review:
                    output.write(json_line(change.to_json()))
                output.write(json_line(review.to_json()))
            elif self.markdown:
                output.write(markdown(review))
            else:
                print_review(review)
            return 0 if review.passes(ignore_text=self.ignore_text) else FAILURES_FOUND

    def _compare_side_by_side(self, new: Path) -> int:
        tally = VerdictCounts(str(self.old), str(new))
        fields = FieldChoice(self.fields or ())
        unpaired = 0
        with (
            RecordedCalls(self.old, fields.look_at) as before,
            RecordedCalls(new, fields.look_at) as after,
        ):
            fields.require_seen()
            for pair in pairs_by_request(before, after):
                if pair.old and pair.new:
                    comparison = Comparison(
                        pair.old, recorded_result(pair.new.record), fields.names
                    )
                    tally.add(comparison)
                    if comparison.verdict != "same":
                        output.write(comparison_text(comparison, tally.names))
                elif call := pair.old or pair.new:
                    unpaired += 1
                    output.line(f"only in {call.place}: {one_line(call.prompt, 50)}", "red")
        print_tally(tally)
        if unpaired:
            output.note("--by-step also compares calls whose prompts differ.")
        return 0 if not unpaired and tally.passes(ignore_text=self.ignore_text) else FAILURES_FOUND


@dataclass(kw_only=True)
class Prune(ProfilesOptions):
    """Drop superseded records, apply masks, and resolve merge conflicts.

    Both sides of a conflict are kept, and unfinished lines are removed.
    """

    cassettes: Cassettes
    masks: MaskRules = None

    def run(self) -> None:
        from relaycli.recorder.remasking import mask_file
        from relaycli.store.masks.masker import Masks

        paths = cassettes_in(self.cassettes)
        require_regular_files(*paths)
        rules = [*self.project().config.masks, *(self.masks or ())]
        for path in paths:
            masks = Masks(rules, secrets_among(os.environ))
            conflicts = resolve_conflicts(path)
            before = sum(1 for _ in valid_records(path))
            masked = mask_file(path, masks)
            kept = rewrite(path, [path])
            done = [f"kept {kept:,} of {counted(before, 'line')}"]
            if conflicts:
                done.append(f"resolved {counted(conflicts, 'conflict')}")
            if masked:
                done.append(f"masked {counted(masked, 'record')}")
            output.note(f"{path}: {', '.join(done)}", None)
            warning = masks.warning(is_replay=False)
            if warning:
                output.warn(f"{path}: {warning}")


@dataclass(kw_only=True)
class Merge(ProfilesOptions):
    """Join cassettes. Where they have the same call, the later one wins."""

    cassettes: Cassettes
    output_path: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The cassette to add to (default: stdout)."),
    ] = None

    def run(self) -> None:
        require_regular_files(*self.cassettes)
        if self.output_path is None:
            for record in current_records(self.cassettes):
                output.write(json_line(record.data))
            return
        # What the output already holds goes first, so that nothing is lost by naming it.
        kept = rewrite(self.output_path, [self.output_path, *self.cassettes])
        output.note(f"{self.output_path}: {counted(kept, 'line')}", None)


SUBCOMMANDS = {"stats": Stats, "diff": Diff, "prune": Prune, "merge": Merge}
