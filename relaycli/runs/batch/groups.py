"""Gathering a stage's rows into the groups that are the next stage's rows."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from relaycli.config.steps import COUNT, Stage
from relaycli.core.advice import Advice, advised
from relaycli.core.digest import canonical_json
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject, as_text, parse_json, well_formed
from relaycli.core.plumbing.quantity import Quantity, unit_in
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.files.tables.spooled import RowWithContent
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.tasks.steps.task import StepsResult
from relaycli.runs.tasks.steps.values import is_chosen, values_for


class Groups(HoldsResources):
    """Takes outcomes in order, and keeps the members in a temporary file."""

    def __init__(self, stage: Stage) -> None:
        import sqlite3

        assert stage.grouping
        self._step, self._earlier = stage.grouping, [step.name for step in stage.steps]
        self.columns = [*self._step.group_by, COUNT]
        self._failures: dict[str, str] = {}
        """For the keys that are known of a failed row, why it failed."""
        self._known_key_names: set[tuple[str, ...]] = set()
        self._quantities: dict[str, Quantity] = {}
        """The first number with a unit that each key stands for. €9 and $9 are two groups."""
        with self._opening():
            self._table = sqlite3.connect("")
            self._resources.callback(self._table.close)
        self._table.executescript(
            "CREATE TABLE groups (key TEXT UNIQUE);"
            "CREATE TABLE members (key TEXT, input TEXT); CREATE INDEX by_key ON members (key)"
        )

    async def take(self, outcome: RowOutcome) -> None:
        """Add a row to its group. If it failed, fail each group that it may belong to."""
        if not isinstance(result := outcome.result, StepsResult):
            assert outcome.error
            cells = {n: cell for n, cell in outcome.input.items() if n not in self._earlier}
            return self._note_failure(
                outcome, {**(outcome.error.values_so_far or cells)}, str(outcome.error)
            )
        values = result.values
        try:
            member = values_for(self._step, values, self._null_steps(values))
            if member is not None and result.has_files and "input" not in self._step.vars:
                cure = ", or name an earlier step as `vars: {input: …}`"
                raise UsageError(advised("A group takes no file. Use ", Advice.AS_TEXT, cure))
        except UsageError as error:
            return self._note_failure(outcome, values, error.message)
        if member is not None:
            key, text = self._add_group(self._keys(values)), well_formed(as_text(member["input"]))
            self._table.execute("INSERT INTO members VALUES (?, ?)", (key, text))
        return None

    def rows(self) -> Iterator[JsonObject]:
        """Yield each group as a row, in order of first appearance."""
        for some in map(parse_json, self._failures):
            is_whole = len(some) == len(self._step.group_by)
            if not is_whole and not any(some.items() <= keys.items() for keys in self._all_keys()):
                # A failed row that fits no group gets its own, so that its failure shows.
                self._add_group(dict.fromkeys(self._step.group_by) | some)
        for (key,) in self._table.execute("SELECT key FROM groups ORDER BY rowid"):
            keys = parse_json(key)
            found = self._table.execute(
                "SELECT input FROM members WHERE key = ? ORDER BY rowid", (key,)
            )
            members = [text for (text,) in found]
            cells = {name: self._cell(keys[name]) for name in self._step.group_by}
            cells[COUNT] = len(members)
            known = (canonical_json({n: keys[n] for n in names}) for names in self._known_key_names)
            if failure := min(filter(None, map(self._failures.get, known)), default=None):
                yield RowWithContent(cells | {"input": ""}, UsageError(failure))
            else:
                yield cells | {"input": "\n\n".join(members)}

    def _all_keys(self) -> Iterator[JsonObject]:
        return (parse_json(key) for (key,) in self._table.execute("SELECT key FROM groups"))

    def _add_group(self, keys: JsonObject) -> str:
        key = canonical_json(keys)
        self._table.execute("INSERT OR IGNORE INTO groups VALUES (?)", (key,))
        return key

    def _note_failure(self, outcome: RowOutcome, values: JsonObject, cause: str) -> None:
        with suppress(UsageError):  # The condition may need the step that failed.
            if not is_chosen(self._step, values, self._null_steps(values)):
                return
        keys = self._keys(values)
        if len(keys) == len(self._step.group_by):
            self._add_group(keys)
        self._known_key_names.add(tuple(keys))
        message = f"Row {outcome.row} may belong to this group, and failed: {cause}"
        self._failures.setdefault(canonical_json(keys), message)

    def _null_steps(self, values: JsonObject) -> list[str]:
        return [name for name in self._earlier if name in values and values[name] is None]

    def _keys(self, values: Mapping[str, Any]) -> JsonObject:
        """Return those of the keys that are known. An empty cell and a null step give null."""
        keys = {}
        for key in self._step.group_by:
            name, *path = [key] if key in values else key.split(".")
            if name in values:
                value = values[name]
                for field in path:
                    value = value.get(field) if isinstance(value, dict) else None
                keys[key] = self._key(value)
        return keys

    def _key(self, value: object) -> object:
        if isinstance(value, Quantity) and value.text:
            key = f"\0{value.number} {unit_in(value.text)}"
            self._quantities.setdefault(key, value)
            return key
        return (value.strip() or None) if isinstance(value, str) else value

    def _cell(self, key: object) -> object:
        return self._quantities.get(key, key) if isinstance(key, str) else key
