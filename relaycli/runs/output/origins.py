"""What the lines of an output file were made from, as digests in the cache folder.

An output may lack the cells and the files that the model read. This shows if they have changed.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from relaycli.core.plumbing.jsontext import JsonObject, json_line, parse_json, well_formed
from relaycli.core.plumbing.storage import cache_folder, replacing
from relaycli.core.types import JsonSchema
from relaycli.files.destination import Destination
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.spooled import Attached, Rows

_VERSION = 1
_ATTACHED = ""
"""Stands for a row's attachments among its columns, none of which has an empty name."""

_Digests = dict[str, str]
"""A digest of each cell that the model read, by column."""


class Origins:
    """The record for one output file, which shows the `shown` columns of `rows`.

    It has a header, and then for each row a digest of the shown cells and the row's `_Digests`.
    """

    def __init__(
        self,
        destination: Destination,
        rows: Rows,
        shown: Sequence[str],
        columns: Columns,
        schema: JsonSchema | None = None,
    ) -> None:
        self.read_columns = [name for name in rows.names if columns.is_used(name)]
        self.has_attachments = bool(columns.attached)
        self.schema = schema
        self.recorded_schema: JsonSchema | None = None
        """The answers' schema when the file was written. `compare` reads it."""
        self._path = destination.checksum_path.with_suffix(".rows")
        self._rows = rows
        self._shown = list(shown)
        self._other_rows: dict[str, list[_Digests]] = {}

    def compare(self) -> dict[int, bool] | None:
        """Say by number whether each recorded row is unchanged. `None` if no row is recorded."""
        try:
            shown, recorded = self._load()
        except (OSError, ValueError, KeyError, TypeError):
            return None
        is_unchanged = {}
        for number, cells in enumerate(self._rows, 1):
            alike = recorded.get(_key(cells, shown))
            if not alike:
                continue
            before, now = alike.pop(), self._digests(number, cells)
            # A mended prompt may read other columns, which changes no row.
            is_unchanged[number] = all(before[name] == now[name] for name in before.keys() & now)
        if shown == self._shown:
            self._other_rows = recorded
        return is_unchanged or None

    def save(self, outdated: Collection[int], *, keep_other_rows: bool) -> None:
        """Record today's rows, and on request those that `compare` found no row for.

        The lines of the `outdated` rows were not made from them, so they will count as changed.
        """
        with suppress(OSError):  # `--only-failed` says so if it misses the record.
            cache_folder("outputs")
            self._path.unlink(missing_ok=True)
            with replacing(self._path) as file:
                file.write(
                    json_line({"version": _VERSION, "shown": self._shown, "schema": self.schema})
                )
                for number, cells in enumerate(self._rows, 1):
                    digests = self._digests(number, cells)
                    if number in outdated:
                        digests = dict.fromkeys(digests, "outdated")
                    file.write(_entry(_key(cells, self._shown), digests))
                if keep_other_rows:
                    for key, alike in self._other_rows.items():
                        file.writelines(_entry(key, digests) for digests in reversed(alike))

    def _load(self) -> tuple[list[str], dict[str, list[_Digests]]]:
        recorded: defaultdict[str, list[_Digests]] = defaultdict(list)
        with self._path.open("rb") as file:
            header = parse_json(file.readline())
            if header["version"] != _VERSION:
                return [], {}
            self.recorded_schema = header["schema"]
            for entry in map(parse_json, file):
                recorded[entry["key"]].append(dict(entry["read"]))
        for alike in recorded.values():
            alike.reverse()  # The first row is popped first.
        return header["shown"], recorded

    def _digests(self, number: int, cells: JsonObject) -> _Digests:
        digests = {name: _digest(cell_text(cells.get(name))) for name in self.read_columns}
        content = self._rows.content_of(number)
        if isinstance(content, Attached):
            digests[_ATTACHED] = _digest(content.text, *(file.sha256 for file in content.files))
        elif content:
            digests[_ATTACHED] = "unreadable"
        return digests


def _entry(key: str, digests: _Digests) -> bytes:
    return json_line({"key": key, "read": digests})


def _key(cells: JsonObject, names: Sequence[str]) -> str:
    return _digest(*(cell_text(cells.get(name)) for name in names))


def _digest(*texts: str) -> str:
    return hashlib.blake2b(well_formed("\0".join(texts)).encode(), digest_size=8).hexdigest()
