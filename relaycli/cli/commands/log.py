"""`relay log`"""

import time
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Annotated

from typer import Argument, Option

from relaycli.cli.render import output
from relaycli.cli.render.log import print_entries, print_entry, print_totals
from relaycli.cli.shared_options import AsJson, ProfilesOptions
from relaycli.core.durations import parse_duration
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import well_formed
from relaycli.core.plumbing.text import counted
from relaycli.store.log import Grouping, Log, Selection, log_path

_SHOWN_BY_DEFAULT = 20
_DAYS_AGO = {"today": 0, "yesterday": 1}
_MAX_SQLITE_INTEGER = 2**63 - 1


@dataclass(kw_only=True)
class Command(ProfilesOptions):
    """Each command that makes a live call leaves an entry. RELAY_HISTORY is text (the default),
    spend (no prompts or answers) or off.
    """

    entry: Annotated[
        str | None, Argument(metavar="ID", help="Show this entry whole; `last` is the latest.")
    ] = None
    search: Annotated[
        str | None, Option("--search", metavar="TEXT", help="Only runs with all these words.")
    ] = None
    since: Annotated[
        str | None,
        Option("--since", metavar="WHEN", help="Only from then on: 7d, yesterday, 2026-12-01."),
    ] = None
    by: Annotated[
        Grouping | None,
        Option("--by", metavar="day|recipe|model", case_sensitive=False, help="Add up the cost."),
    ] = None
    limit: Annotated[
        int | None,
        Option("-n", min=1, metavar="N", help="At most N lines (default 20; with --json, all)."),
    ] = None
    as_json: AsJson = False
    clear: Annotated[bool, Option("--clear", help="Delete the entries, or those selected.")] = False

    def run(self) -> None:
        if self.clear and (self.by or self.limit or self.as_json):
            raise UsageError("--clear takes only an ID, --search or --since")
        if self.clear:
            from relaycli.chat.kept_run import forget_run

            self._refuse_blank_selection()
            forget_run()  # It may hold the text that is to go.
        selection = Selection(
            search=well_formed(self.search or ""),
            since=_parse_since(self.since) if self.since else 0,
        )
        if not log_path().exists():
            if self.entry:
                raise self._no_such_entry()
            output.note("The log is empty.", None)
            return
        with closing(Log()) as log:
            if self.entry:
                selection = selection._replace(id=_entry_id(self.entry))
                entry = next(log.entries(selection, 1), None)
                if entry is None:
                    raise self._no_such_entry()
                selection = Selection(entry.id)
                if not (self.clear or self.by or self.as_json):
                    print_entry(entry, log.spending_of(entry))
                    return
            if self.clear:
                output.note(f"Deleted {counted(log.delete(selection), 'run')} from the log.", None)
            elif self.by:
                print_totals(log.totals(selection, self.by), self.by, self.limit, self.as_json)
            else:
                self._list(log, selection)

    def _refuse_blank_selection(self) -> None:
        """A shell variable that is not set would otherwise select everything."""
        given = {"The ID": self.entry, "--search": self.search, "--since": self.since}
        for name, value in given.items():
            if value is not None and not value.strip():
                raise UsageError(f"{name} is empty. To delete the whole log, give --clear alone.")

    def _list(self, log: Log, selection: Selection) -> None:
        limit = min(self.limit or (0 if self.as_json else _SHOWN_BY_DEFAULT), _MAX_SQLITE_INTEGER)
        entries = ((entry, log.spending_of(entry)) for entry in log.entries(selection, limit))
        shown = print_entries(entries, self.as_json, selection.search)
        if not shown:
            output.note(
                "The log is empty." if selection == Selection() else "No run matches.", None
            )
        elif shown == limit and not self.limit:
            output.note(f"These are the latest {limit}; -n shows more.")

    def _no_such_entry(self) -> UsageError:
        return UsageError(f"The log has no entry '{self.entry}'; `relay log` lists them")


def _entry_id(given: str) -> int | None:
    if given.lower() == "last":
        return None
    if not given.isdecimal():
        raise UsageError(f"'{given}' is no entry's number. To look for it, use --search.")
    return min(int(given[:20]), _MAX_SQLITE_INTEGER)


def _parse_since(when: str) -> float:
    """Read a duration before now, or a date or time, which is local unless it says otherwise."""
    days = _DAYS_AGO.get(when.strip().lower())
    if days is not None:
        when = str(date.today() - timedelta(days))
    with suppress(ValueError):
        return datetime.fromisoformat(when.strip()).timestamp()
    with suppress(UsageError):
        return time.time() - parse_duration(when)
    raise UsageError(
        f"--since takes a duration such as 7d, or a date such as 2026-12-01, not '{when}'"
    )
