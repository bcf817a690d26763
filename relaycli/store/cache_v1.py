"""Version 1 of the batch cache: a cassette for each prompt and rows file. It is only read."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from relaycli.core.digest import invocation_digest
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.core.plumbing.storage import cache_path, replacing
from relaycli.store.cache_file import sound_records
from relaycli.store.records import Invocation, RecordKey
from relaycli.store.tool_records import ToolCallId, ToolOutcome, ToolStart


def first_cache_path(prompt: str, source: Path | None) -> Path:
    """Return the file that version 1 used for a batch. A change here would lose users' caches."""
    # A pipe has another name each time.
    rows = str(source.resolve()) if source and (source.is_file() or source.is_dir()) else None
    return cache_path("batches") / f"{invocation_digest([prompt, rows])[-16:]}.jsonl"


class FirstCache:
    """Gives its records to the present cache, a row at a time.

    `fingerprints` maps version 1's to today's, which also cover the server. The records do not
    say which server made them, so they are taken to be from the first that they are used with.
    """

    def __init__(self, path: Path, fingerprints: Mapping[str, str]) -> None:
        self._path = path
        self._bindings_path = path.with_suffix(".servers")
        self._bindings = dict(fingerprints)
        with suppress(OSError, ValueError, TypeError):
            self._bindings |= parse_json(self._bindings_path.read_bytes())
        self._usable = {old: new for old, new in fingerprints.items() if self._bindings[old] == new}
        self._offsets: dict[RecordKey, int] = {}
        with path.open("rb") as file:
            offset = 0
            for line in file:
                self._offsets |= {record.key: offset for record in sound_records(line)}
                offset += len(line)

    def bind(self) -> None:
        """Tie the records to the present servers, unless they are tied already."""
        with replacing(self._bindings_path) as file:
            file.write(json_bytes(self._bindings))

    def lines_for(self, digest: str, occurrence: int) -> Iterator[JsonObject]:
        """Yield the record of a request, if there is one, and those of its tools' runs."""
        for old, new in self._usable.items():
            data = self._read((digest, old, occurrence))
            if data is None:
                continue
            record = Invocation(data)
            if record.fault():
                continue
            yield data | {"relay": data["relay"] | {"fingerprint": new}}
            for position in range(len(record.result_json.get("toolCalls") or ())):
                call = ToolCallId(record.id, position)
                yield from filter(
                    None, (self._read(k.key_for(call)) for k in (ToolStart, ToolOutcome))
                )

    def _read(self, key: RecordKey) -> JsonObject | None:
        if key in self._offsets:
            with suppress(OSError), self._path.open("rb") as file:
                file.seek(self._offsets[key])
                return next((record.data for record in sound_records(file.readline())), None)
        return None
