"""Gathering a stage's rows into the groups that are the next stage's rows."""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from relaycli.config.steps import COUNT, Stage
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.plumbing.jsontext import JsonObject, as_text, json_text, parse_json, well_formed
from relaycli.core.plumbing.quantity import Quantity, unit_in
from relaycli.core.plumbing.resources import HoldsResources
from relaycli.files.tables.column_types import TypedText, typed_text
from relaycli.files.tables.spooled import RowWithContent
from relaycli.runs.output.outcomes import RowOutcome
from relaycli.runs.tasks.steps.task import StepsResult
from relaycli.runs.tasks.steps.values import may_be_chosen, values_for


class _Failure(NamedTuple):
    row: int
    cause: str
    keys: JsonObject
    """Those of the row's keys that are known."""


class Groups(HoldsResources):
    """Takes outcomes in order, and keeps the members in a temporary file."""

    def __init__(self, stage: Stage) -> None:
        import sqlite3

        assert stage.grouping
        self._step = stage.grouping
        self._earlier = [step.name for step in stage.steps]
        self.columns = [*self._step.group_by, COUNT]
        self._failures: defaultdict[tuple[str, ...], dict[str, _Failure]] = defaultdict(dict)
        """The first failed row, by which of its keys are known and then by what they are."""
        with self._opening():
            self._table = sqlite3.connect("")
            self._resources.callback(self._table.close)
        self._table.executescript(
            "CREATE TABLE groups (id TEXT UNIQUE, keys BLOB);"
            "CREATE TABLE members (id TEXT, input TEXT); CREATE INDEX by_id ON members (id)"
        )

    async def take(self, outcome: RowOutcome) -> None:
        """Add a row to its group. If it failed, fail each group that it may belong to."""
        if outcome.error:
            self._note_failure(outcome.row, self._known_values(outcome), str(outcome.error))
            return
        result = outcome.result
        if result is None:  # The row was skipped.
            return
        assert isinstance(result, StepsResult)
        try:
            self._add_member(result.values, has_files=result.has_files)
        except UsageError as error:
            self._note_failure(outcome.row, result.values, error.message)

    def rows(self) -> Iterator[JsonObject]:
        """Yield each group as a row, in order of first appearance."""
        self._add_groups_for_stray_failures()
        for group_id, keys in self._groups():
            found = self._table.execute(
                "SELECT input FROM members WHERE id = ? ORDER BY rowid", (group_id,)
            )
            members = [text for (text,) in found]
            cells = keys | {COUNT: len(members)}
            failure = self._first_failure(keys)
            if failure:
                message = f"Row {failure.row} may belong to this group, and failed: {failure.cause}"
                yield RowWithContent(cells | {"input": ""}, UsageError(message))
            else:
                yield cells | {"input": "\n\n".join(members)}

    def _add_member(self, values: JsonObject, *, has_files: bool) -> None:
        member = values_for(self._step, values, self._null_steps(values))
        if member is None:
            return
        if has_files and "input" not in self._step.vars:
            cure = ", or name an earlier step as `vars: {input: …}`"
            raise UsageError(advised("A group takes no file. Use ", Advice.AS_TEXT, cure))
        group_id = self._add_group(self._keys(values))
        text = well_formed(as_text(member["input"]))
        self._table.execute("INSERT INTO members VALUES (?, ?)", (group_id, text))

    def _add_group(self, keys: JsonObject) -> str:
        group_id = _id_of(keys, self._step.group_by)
        self._table.execute(
            "INSERT OR IGNORE INTO groups VALUES (?, ?)", (group_id, pickle.dumps(keys))
        )
        return group_id

    def _groups(self) -> Iterator[tuple[str, JsonObject]]:
        for group_id, keys in self._table.execute("SELECT id, keys FROM groups ORDER BY rowid"):
            yield group_id, pickle.loads(keys)

    def _known_values(self, failed: RowOutcome) -> JsonObject:
        """Return a failed row's values. A cell named like a step does not stand for its answer."""
        assert failed.error
        values = dict(failed.error.values_so_far or failed.input)
        for name in self._earlier:
            if name in failed.input and values.get(name) in ("", failed.input[name]):
                values.pop(name, None)
        return values

    def _note_failure(self, row: int, values: JsonObject, cause: str) -> None:
        if not may_be_chosen(self._step, values, self._null_steps(values)):
            return
        keys = self._keys(values)
        if keys.keys() == set(self._step.group_by):
            self._add_group(keys)
        self._failures[tuple(keys)].setdefault(_id_of(keys, keys), _Failure(row, cause, keys))

    def _add_groups_for_stray_failures(self) -> None:
        """Give a failed row that fits no group one of its own, so that its failure shows."""
        for names, failures in self._failures.items():
            strays = dict(failures)
            for _, keys in self._groups():
                strays.pop(_id_of(keys, names), None)
            for failure in strays.values():
                self._add_group(dict.fromkeys(self._step.group_by) | failure.keys)

    def _first_failure(self, keys: JsonObject) -> _Failure | None:
        found = (failures.get(_id_of(keys, names)) for names, failures in self._failures.items())
        return min(filter(None, found), default=None)

    def _null_steps(self, values: JsonObject) -> list[str]:
        return [name for name in self._earlier if name in values and values[name] is None]

    def _keys(self, values: JsonObject) -> JsonObject:
        """Return those of the keys that are known. An empty cell and a null step give null."""
        keys = {}
        for key in self._step.group_by:
            name, *path = [key] if key in values else key.split(".")
            if name in values:
                value = values[name]
                for field in path:
                    value = value.get(field) if isinstance(value, dict) else None
                keys[key] = key_cell(value)
        return keys


def _id_of(keys: JsonObject, names: Iterable[str]) -> str:
    return json_text([identity(keys.get(name)) for name in names])


def key_cell(value: object) -> object:
    """Return a key as its group's row has it. A blank is null."""
    if isinstance(value, TypedText):
        return typed_text(value.strip(), value.value)
    if isinstance(value, str):
        return value.strip() or None
    return _normalized(value)


def identity(cell: object) -> str:
    """Return a text that only the same keys share. Every digit counts, and a list is a set."""
    if isinstance(cell, str) and cell.startswith("["):  # A table holds a list as JSON.
        with suppress(ValueError):
            cell = _normalized(parse_json(cell))
    return _identity(cell)


def _identity(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(sorted({_identity(key_cell(item)) for item in value}))}]"
    if isinstance(value, dict):
        members = (f"{json_text(name)}:{_identity(member)}" for name, member in value.items())
        return f"{{{','.join(members)}}}"
    if isinstance(value, Quantity):  # €9 and $9 are two keys.
        return f"{value.number} {json_text(unit_in(value.text))}"
    return json_text(value)


def _normalized(value: Any) -> object:
    """Write 1.0 as 1, and an object's members in order of name."""
    if isinstance(value, Quantity):
        return value if value.text else _normalized(value.number)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, list):
        return [_normalized(item) for item in value]
    if isinstance(value, dict):
        return {name: _normalized(value[name]) for name in sorted(value)}
    return value
