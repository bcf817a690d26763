"""Rewriting cassettes without their superseded records."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from relaycli.core.errors import CassetteError
from relaycli.core.plumbing.jsontext import json_bytes
from relaycli.core.plumbing.storage import replacing
from relaycli.core.system.files import remove
from relaycli.store.attachments import StoredFile
from relaycli.store.cassette_file import Damage, locked, read_cassette
from relaycli.store.exchange_record import CurrentExchanges, RecordedExchange
from relaycli.store.records import Invocation, Rank, Record, RecordKey
from relaycli.store.tool_records import ToolRunRecord
from relaycli.store.verify import valid_records, verified_lines


def current_records(
    paths: Sequence[Path],
    is_wanted: Callable[[Record], bool] = lambda _: True,
    *,
    only_latest: bool = False,
) -> Iterator[Record]:
    """Yield the records that replay could still use if these files were joined, in order.

    A tool's run goes with the call that asked for it, and a file with the calls that send it. A
    call's older record stays if an eval would take it, unless `only_latest` is set.
    """

    def numbered() -> Iterator[tuple[int, Record]]:
        return enumerate(record for path in paths for record in valid_records(path))

    latest: dict[RecordKey, tuple[int, str | None]] = {}
    for_evals: dict[RecordKey, tuple[int, str | None]] = {}
    ranks: dict[RecordKey, Rank] = {}
    exchanges: CurrentExchanges[int | None] = CurrentExchanges()
    files: dict[str, int] = {}
    senders: dict[int, list[str]] = {}
    for position, record in numbered():
        if isinstance(record, Invocation) and record.file_digests:
            senders[position] = record.file_digests
        if isinstance(record, StoredFile):
            files.setdefault(record.sha256, position)
        elif isinstance(record, RecordedExchange):
            exchanges.add(record, position if is_wanted(record) else None)
        elif isinstance(record, ToolRunRecord) or is_wanted(record):
            caller_id = record.id if isinstance(record, Invocation) and record.calls_tools else None
            key = record.key
            latest[key] = position, caller_id
            if isinstance(record, Invocation) and record.rank >= ranks.get(key, Rank.RETRY):
                for_evals[key], ranks[key] = latest[key], record.rank
    current = set(latest.values())
    if not only_latest:
        current.update(for_evals.values())
    kept = {position for position, _ in current}.union(exchanges)
    kept |= {files.get(each) for at, digests in senders.items() if at in kept for each in digests}
    caller_ids = {caller_id for _, caller_id in current}
    for position, record in numbered():
        is_orphan = isinstance(record, ToolRunRecord) and record.invocation_id not in caller_ids
        if position in kept and not is_orphan:
            yield record


def rewrite(
    target: Path, sources: Sequence[Path], is_wanted: Callable[[Record], bool] = lambda _: True
) -> int:
    """Atomically replace `target` with the current records of `sources`. Return their number.

    Writers wait meanwhile, and then append to the new file.
    """
    kept = 0
    with locked(target), replacing(target) as file:
        for record in current_records(sources, is_wanted):
            file.write(json_bytes(record.without_torn_line_mark()) + b"\n")
            kept += 1
    return kept


def resolve_conflicts(path: Path) -> int:
    """Keep both sides of each of git's conflicts, and return their number.

    Where both have recorded the same request, the second side's answer wins.
    """

    def both_sides() -> Iterator[Record]:
        is_in_base = False  # git may also show what the two sides started from.
        for line in verified_lines(path):
            if isinstance(line, Record):
                if not is_in_base:
                    yield line
            elif line.marker:
                is_in_base = line.marker == b"|"
            elif not line.torn:
                raise CassetteError(line.describe(path))

    with locked(path):
        markers = [line.marker for line in read_cassette(path) if isinstance(line, Damage)]
        if any(markers):
            with replacing(path) as file:
                for record in both_sides():
                    file.write(json_bytes(record.data) + b"\n")
    return markers.count(b"<")


def keep_only(path: Path, is_wanted: Callable[[Record], bool], *, keep_file: bool) -> int:
    """Drop the other records, and return their number. A file that has none left is removed."""
    kept = sum(1 for _ in current_records([path], is_wanted))
    dropped = sum(1 for _ in valid_records(path)) - kept
    if not (kept or keep_file):
        remove(path)
    elif dropped:
        rewrite(path, [path], is_wanted)
    return dropped
