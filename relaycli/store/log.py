"""The log of runs: a SQLite file with an entry for each, and with what each spent."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

from relaycli.core.errors import RelayError
from relaycli.core.plumbing.storage import data_path
from relaycli.core.system.files import lock

VERSION = 1
_BUSY_SECONDS = 5
# The index finds any three letters in a row, so it serves scripts that have no spaces too.
_INDEXED_LENGTH = 3
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT, started_at REAL NOT NULL, command TEXT NOT NULL,
    recipe TEXT, input TEXT, output TEXT, exit_code INTEGER
);
CREATE TABLE spending (
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    recipe TEXT NOT NULL, model TEXT NOT NULL, day TEXT NOT NULL, last_at REAL NOT NULL,
    calls INTEGER NOT NULL, unpriced_calls INTEGER NOT NULL, input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL, usd REAL NOT NULL, is_estimate INTEGER NOT NULL,
    UNIQUE (entry, recipe, model, day)
);
CREATE TABLE notes_shown (name TEXT PRIMARY KEY);
CREATE VIRTUAL TABLE search USING fts5 (
    recipe, input, output, content = entries, content_rowid = id, tokenize = trigram
);
CREATE TRIGGER added AFTER INSERT ON entries BEGIN
    INSERT INTO search (rowid, recipe, input, output)
    VALUES (new.id, new.recipe, new.input, new.output);
END;
CREATE TRIGGER changed AFTER UPDATE ON entries WHEN old.output IS NOT new.output BEGIN
    INSERT INTO search (search, rowid, recipe, input, output)
    VALUES ('delete', old.id, old.recipe, old.input, old.output);
    INSERT INTO search (rowid, recipe, input, output)
    VALUES (new.id, new.recipe, new.input, new.output);
END;
PRAGMA user_version = {VERSION};
COMMIT;
"""
# Unlike REPLACE, this leaves the index alone, so a batch writes one page for each call.
_SAVE_SPENDING = """
INSERT INTO spending VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11)
ON CONFLICT (entry, recipe, model, day) DO UPDATE
SET (last_at, calls, unpriced_calls, input_tokens, output_tokens, usd, is_estimate)
    = (?5, ?6, ?7, ?8, ?9, ?10, ?11)
"""

Grouping = Literal["day", "recipe", "model"]
_GROUP_KEYS = {
    "day": "day",
    "recipe": "coalesce(nullif(spending.recipe, ''), 'relay ' || command)",
    "model": "model",
}


class LogError(RelayError):
    """The log cannot be read or written."""


class Entry(NamedTuple):
    """One run. With no `exit_code`, it is still going or was killed."""

    id: int | None
    started_at: float
    command: str
    recipe: str | None
    input: str | None = None
    output: str | None = None
    exit_code: int | None = None


class Spending(NamedTuple):
    """What one run spent for one recipe on one model, in one day of local time."""

    recipe: str
    model: str
    day: str
    last_at: float
    calls: int
    unpriced_calls: int
    input_tokens: int
    output_tokens: int
    usd: float
    is_estimate: bool


class Total(NamedTuple):
    """What the runs of one group spent."""

    key: str
    runs: int
    calls: int
    unpriced_calls: int
    usd: float
    is_estimate: bool


class Selection(NamedTuple):
    """Which entries are meant. By default, all."""

    id: int | None = None
    search: str = ""
    """Words that must all occur in the recipe's name, the input or the answer."""
    since: float = 0


def log_path() -> Path:
    """Return the log's file, which may not exist."""
    return data_path("log") / "log.sqlite3"


class Log:
    """An open log, which many processes may write at once. Every failure is a `LogError`."""

    def __init__(self) -> None:
        self.path = log_path()
        with self._failures():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Changing the journal mode does not wait for other connections, so they queue here.
            with open(self.path.with_suffix(".lock"), "ab", opener=_private) as file:
                lock(file.fileno())
                self._db = self._connect()

    def close(self) -> None:
        self._db.close()

    def write(self, entry: Entry, spending: Iterable[Spending]) -> int:
        """Add an entry, or parts of its spending, or how it ended. Return its id."""
        with self._failures(), self._db:
            added = self._db.execute(
                "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
                " SET output = excluded.output, exit_code = excluded.exit_code"
                " WHERE output IS NOT excluded.output OR exit_code IS NOT excluded.exit_code",
                entry,
            )
            entry_id = entry.id or added.lastrowid
            assert entry_id
            self.write_spending(entry_id, spending)
        return entry_id

    def write_spending(self, entry_id: int, spending: Iterable[Spending]) -> None:
        """Add or update parts of an entry's spending, and commit."""
        with self._failures(), self._db:
            self._db.executemany(_SAVE_SPENDING, ((entry_id, *part) for part in spending))

    def is_first_time(self, note: str) -> bool:
        """Return true once for each note, among all runs."""
        with self._failures(), self._db:
            added = self._db.execute("INSERT OR IGNORE INTO notes_shown VALUES (?)", (note,))
        return added.rowcount > 0

    def entries(self, selection: Selection, limit: int | None = None) -> Iterator[Entry]:
        """Yield the selected entries, newest first."""
        source, order, values = _query(selection)
        query = f"SELECT entries.* FROM {source} ORDER BY {order} DESC LIMIT ?"
        with self._failures():
            yield from map(Entry._make, self._db.execute(query, [*values, limit or -1]))

    def spending_of(self, entry: Entry) -> list[Spending]:
        with self._failures():
            rows = self._db.execute(
                "SELECT * FROM spending WHERE entry = ? ORDER BY last_at", (entry.id,)
            )
            return [Spending._make(row[1:]) for row in rows]

    def totals(self, selection: Selection, by: Grouping) -> list[Total]:
        """Add up the spending: the latest day first, or else the dearest group.

        `since` applies to the spending itself, so a server that began earlier counts from then on.
        """
        source, _, values = _query(selection._replace(since=0))
        query = (
            f"SELECT {_GROUP_KEYS[by]}, count(DISTINCT entry), sum(calls), sum(unpriced_calls),"
            " sum(usd), max(is_estimate) FROM spending"
            f" JOIN (SELECT id, command FROM {source}) ON id = entry WHERE last_at >= ? GROUP BY 1"
            f" ORDER BY {'1 DESC' if by == 'day' else '5 DESC, 3 DESC, 1'}"
        )
        with self._failures():
            return list(map(Total._make, self._db.execute(query, [*values, selection.since])))

    def delete(self, selection: Selection) -> int:
        """Delete the selected entries, and leave their text nowhere in the files. Count them."""
        source, _, values = _query(selection)
        with self._failures():
            with self._db:
                query = f"DELETE FROM entries WHERE id IN (SELECT id FROM {source})"
                deleted = self._db.execute(query, values).rowcount
                self._db.execute("INSERT INTO search (search) VALUES ('rebuild')")
            self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
        return deleted

    def _connect(self) -> sqlite3.Connection:
        if not self.path.exists():
            self.path.touch(0o600)
        # The recorder's thread writes an entry, and the command's own ends it.
        db = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, check_same_thread=False)
        try:
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
            version = db.execute("PRAGMA user_version").fetchone()[0]
            if not version:
                db.executescript(_SCHEMA)
            elif version > VERSION:
                raise LogError(f"The log {self.path} is from a later relay; upgrade this one")
        except BaseException:
            db.close()
            raise
        return db

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, OverflowError, UnicodeError) as error:
            cause = getattr(error, "strerror", None) or error
            # The base class is what SQLite raises for a file that is damaged.
            cure = ". Delete it to start anew." if type(error) is sqlite3.DatabaseError else ""
            raise LogError(f"Cannot use the log {self.path}: {cause}{cure}") from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _query(selection: Selection) -> tuple[str, str, list[Any]]:
    """Return the SQL after FROM, the column by which it is quick to sort, and its values."""
    source, order = "entries", "id"
    conditions: list[tuple[str, Any]] = [("started_at >= ?", selection.since)]
    if selection.id is not None:
        conditions.append(("id = ?", selection.id))
    words = selection.search.split()
    if indexed := [word.replace('"', '""') for word in words if len(word) >= _INDEXED_LENGTH]:
        source, order = "search JOIN entries ON id = search.rowid", "search.rowid"
        conditions.append(("search MATCH ?", " ".join(f'"{word}"' for word in indexed)))
    text = "lower(printf('%s %s %s', entries.recipe, entries.input, entries.output))"
    conditions += [(f"instr({text}, lower(?))", w) for w in words if len(w) < _INDEXED_LENGTH]
    where = " AND ".join(condition for condition, _ in conditions)
    return f"{source} WHERE {where}", order, [value for _, value in conditions]
