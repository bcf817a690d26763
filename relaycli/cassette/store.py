"""An open cassette: which line answers which request."""

import fcntl
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, Self

from relaycli.cassette import file as cassette_file
from relaycli.cassette.file import Damage, Line, LineReader
from relaycli.cassette.records import fault, line_key
from relaycli.core.errors import CassetteError, UsageError
from relaycli.plumbing.jsontext import JsonObject
from relaycli.plumbing.limits import MAX_REPLY_BYTES
from relaycli.plumbing.tasks import ignore

CassetteMode = Literal["record", "replay", "auto"]


class Cassette:
    """A cassette file, for a `Runner` to use.

    `record` always calls the model and `replay` never does; `auto` calls for what is missing.
    `any_model` lets another model's record fit. `rerun_tools` runs a tool again that a killed
    run had started. Only offsets stay in memory, so the file may be of any size.
    """

    def __init__(
        self,
        path: str | Path,
        mode: CassetteMode = "auto",
        *,
        any_model: bool = False,
        rerun_tools: bool = False,
        on_notice: Callable[[str], object] = ignore,
    ) -> None:
        if mode not in ("record", "replay", "auto"):
            raise UsageError(f"A cassette's mode is record, replay or auto, not {mode!r}")
        self.path = Path(path)
        self.mode = mode
        self.rerun_tools = rerun_tools
        self._any_model = any_model
        self._on_notice = on_notice
        self._ends_torn = False
        self._asked: Counter[str] = Counter()
        if mode != "replay":
            self._prove_writable()
        self._open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def append(self, data: JsonObject) -> None:
        cassette_file.append(self.path, data, after_tear=self._ends_torn)
        self._ends_torn = False

    @contextmanager
    def next_occurrence(self, digest: str) -> Iterator[int]:
        """Count a request. One that fails is not recorded, so it gives its number back."""
        occurrence = self._asked[digest]
        self._asked[digest] += 1
        try:
            yield occurrence
        except BaseException:
            if self._asked[digest] == occurrence + 1:
                self._asked[digest] = occurrence
            raise

    def find_invocation(
        self, digest: str, fingerprints: Collection[str], occurrence: int
    ) -> Line | None:
        self._catch_up()
        fitting = self._fingerprints if self._any_model else {None, *fingerprints}
        line = self._last([(digest, fingerprint, occurrence) for fingerprint in fitting])
        if line is None and self.mode == "replay":
            highest = max((self._highest.get(hash((digest, f)), 0) for f in fitting), default=0)
            line = self._last([(digest, fingerprint, highest) for fingerprint in fitting])
        if line and (reason := fault(line)):
            number = next(seen.number for seen in self.lines() if seen.offset == line.offset)
            raise self._damaged(Damage(number, reason))
        return line

    def find(self, *key: Hashable) -> Line | None:
        self._catch_up()
        return self._last([key])

    @property
    def size(self) -> int:
        return self._reader.offset

    def lines(self) -> Iterator[Line]:
        self._file.seek(0)
        return (line for line in LineReader(self._file) if isinstance(line, Line))

    def _prove_writable(self) -> None:
        """Fail now, not after paying for a call."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with cassette_file.locked(self.path):
                pass
        except OSError as error:
            message = f"Cannot write to the cassette {self.path}: {error.strerror}"
            raise UsageError(message) from None

    def _open(self) -> None:
        self._is_regular = self.path.is_file()
        self._file = (
            cassette_file.open_for_reading(self.path) if self._is_regular else self._spool()
        )
        self._reader = LineReader(self._file)
        # Keyed by hash, which takes a third of the memory; `_last` checks the whole key.
        self._offsets: dict[int, int] = {}
        self._highest: dict[int, int] = {}
        self._fingerprints: set[str | None] = set()
        try:
            self._index_new_lines()
        except CassetteError:
            self.close()
            raise

    def _spool(self) -> BinaryIO:
        """Stand in for a pipe or a device, in which we cannot seek."""
        spool = tempfile.TemporaryFile()  # noqa: SIM115
        if self.mode == "replay":
            with cassette_file.open_for_reading(self.path) as source:
                while line := source.readline(MAX_REPLY_BYTES + 1):
                    spool.write(line)
                    if len(line) > MAX_REPLY_BYTES:
                        break  # The reader will name it.
        return spool

    def _catch_up(self) -> None:
        """Take in what this process and others have written since."""
        if self.mode == "replay" or not self._is_regular:
            return
        try:
            current = self.path.stat()
        except FileNotFoundError:
            return
        same_file = os.path.samestat(current, os.fstat(self._file.fileno()))
        if not same_file or current.st_size < self.size:
            self.close()
            self._open()
        elif current.st_size > self.size:
            self._index_new_lines()

    def _index_new_lines(self) -> None:
        self._file.seek(self.size)
        # Without the lock, a line that is being written would look torn.
        fcntl.flock(self._file, fcntl.LOCK_SH)
        try:
            for line in self._reader:
                self._ends_torn = isinstance(line, Damage)
                if isinstance(line, Line):
                    self._index(line)
                elif line.torn:
                    self._on_notice(line.describe(self.path))
                else:
                    raise self._damaged(line)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _index(self, line: Line) -> None:
        key = line_key(line)
        self._offsets[hash(key)] = line.offset
        if "requestDigest" in line.data:
            digest, fingerprint, occurrence = key
            self._fingerprints.add(fingerprint)
            if occurrence:
                slot = hash((digest, fingerprint))
                self._highest[slot] = max(occurrence, self._highest.get(slot, 0))

    def _last(self, keys: list[tuple[Hashable, ...]]) -> Line | None:
        offset = max((self._offsets.get(hash(key), -1) for key in keys), default=-1)
        if offset < 0:
            return None
        self._file.seek(offset)
        line = Line(0, offset, cassette_file.parse_line(self._file.readline()))
        return line if line_key(line) in keys else None

    def _damaged(self, damage: Damage) -> CassetteError:
        return CassetteError(
            f"{damage.describe(self.path)}\n"
            "The file is damaged, or is no cassette. Mend or delete that line, or use another file."
        )
