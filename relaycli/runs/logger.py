"""Writing a run to the log, as its events come."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from relaycli.config.history import History
from relaycli.core.errors import RelayError
from relaycli.core.events import Answered, Asked, Charge, Ended, Event, Said, Sending
from relaycli.core.plumbing.jsontext import well_formed
from relaycli.engine.front_end import FrontEnd
from relaycli.engine.pricing import Bill
from relaycli.store.masks.secret_shapes import without_secrets

if TYPE_CHECKING:
    from relaycli.store.log import Entry, Log, Spending
    from relaycli.store.log_text import LogText

_RETRY_SECONDS = 60
_KEEPS_TEXT = (
    "relay keeps prompts, answers and costs on this machine, for `relay log`."
    " RELAY_HISTORY=spend keeps only costs, and RELAY_HISTORY=off nothing."
)

_Account = tuple[str, str, str]
"""A recipe, a model and a day."""


class Logger:
    """Listens to a run. Its entry starts with the first live call, and is saved with each charge.

    So a run that is killed has logged all but its calls in flight. Totals are written whole, so a
    write that fails is made good by the next. No failure of the log reaches the run.
    """

    def __init__(
        self,
        command: str,
        history: History,
        front_end: FrontEnd,
        masks: Iterable[str],
        keys: Callable[[], Iterable[str | None]],
    ) -> None:
        self._command = command
        self._history = history
        self._front_end = front_end
        self._masks, self._keys = list(masks), keys
        self._input: str | None = None
        self._entry: Entry | None = None
        self._log: Log | None = None
        self._bills: defaultdict[_Account, Bill] = defaultdict(Bill)
        self._unsaved: dict[_Account, float] = {}
        """When each account last changed."""
        self._retry_at = 0.0

    def __call__(self, event: Event) -> None:
        match event:
            case Asked(text):
                self._input = text
            case Sending(model, recipe) if _account(recipe, model) not in self._bills:
                self._book(event)
            case Charge():
                self._book(event)
            case Answered(text) if self._entry:
                self._entry = self._entry._replace(output=self._kept(text))
            case Said(text) if self._entry:
                self._add_to_output(text)
            case Ended(exit_code) if self._entry:
                self._entry = self._entry._replace(exit_code=exit_code)
                self._finish()

    def _add_to_output(self, text: str) -> None:
        """Write a chat's text at once, since a chat may stay open for days."""
        assert self._entry
        kept = self._kept(text)
        if kept:
            output = "\n\n".join(filter(None, [self._entry.output, kept]))
            self._entry = self._entry._replace(output=output)
            if self._log and self._entry.id:
                with suppress(RelayError):
                    self._log.write(self._entry, ())

    def _book(self, event: Sending | Charge) -> None:
        now, account = time.time(), _account(event.recipe, event.model)
        if self._entry is None:
            from relaycli.store.log import Entry

            recipe = account[0] or None
            self._entry = Entry(None, now, self._command, recipe, self._kept(self._input))
        self._bills[account].note(event)
        self._unsaved[account] = now
        if now >= self._retry_at:
            try:
                self._save()
            except RelayError:  # Each try may wait for a lock, which would slow every call.
                self._retry_at = now + _RETRY_SECONDS

    def _save(self) -> "Log":
        from relaycli.store.log import Log

        assert self._entry
        self._log = self._log or Log()
        entry, spending = self._entry, map(self._spending, self._unsaved)
        if entry.id and entry.exit_code is None:
            self._log.write_spending(entry.id, spending)
        else:
            self._entry = entry._replace(id=self._log.write(entry, spending))
        self._unsaved.clear()
        return self._log

    def _finish(self) -> None:
        assert self._entry
        try:
            log = self._save()
            if self._entry.input is not None and log.is_first_time("keeps text"):
                self._front_end.note(_KEEPS_TEXT)
        except RelayError as error:
            self._front_end.warn(
                f"This run is not logged (RELAY_HISTORY=off keeps no log). {error}"
            )
        finally:
            if self._log:
                self._log.close()

    def _spending(self, account: _Account) -> "Spending":
        from relaycli.store.log import Spending

        bill = self._bills[account]
        return Spending(
            *account,
            last_at=self._unsaved[account],
            calls=bill.calls + bill.abandoned_calls,
            unpriced_calls=bill.unpriced_calls + (0 if bill.usd else bill.abandoned_calls),
            input_tokens=bill.prompt_tokens,
            output_tokens=bill.output_tokens,
            usd=bill.usd,
            is_estimate=bill.is_estimate,
        )

    def _kept(self, text: str | None) -> str | None:
        if text is not None and self._history == "text":
            with suppress(RelayError):  # A text that cannot be masked is not kept.
                return self._log_text(text)
        return None

    @cached_property
    def _log_text(self) -> "LogText":
        from relaycli.store.log_text import LogText

        return LogText(self._masks, self._keys())


def _account(recipe: str, model: str) -> _Account:
    return _name(recipe), _name(model), time.strftime("%Y-%m-%d")


@lru_cache
def _name(given: str) -> str:
    """A recipe or a model may be named by a path, and a path may hold a secret."""
    return without_secrets(well_formed(given))
