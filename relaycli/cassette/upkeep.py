"""Rewriting cassettes without what has been superseded."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from relaycli.cassette.file import Line, locked, without_tear_mark
from relaycli.cassette.records import line_key, record_id, sound_lines
from relaycli.plumbing.jsontext import json_bytes
from relaycli.plumbing.storage import replacing


def current_lines(paths: Sequence[Path]) -> Iterator[Line]:
    """The lines that would still be used if these files were one, in their order."""

    def numbered() -> Iterator[tuple[int, Line]]:
        return enumerate(line for path in paths for line in sound_lines(path))

    last: dict[object, tuple[int, str | None]] = {}
    for position, line in numbered():
        asks_for_tools = line.kind == "invocation" and line.data["result"].get("toolCalls")
        last[line_key(line)] = position, record_id(line) if asks_for_tools else None
    kept = {position for position, _ in last.values()}
    owners = {owner for _, owner in last.values()}
    for position, line in numbered():
        is_run = line.kind in ("tool-start", "tool-outcome")
        if position in kept and not (is_run and str(line.data.get("invocation")) not in owners):
            yield line


def rewrite(target: Path, sources: Sequence[Path]) -> int:
    """Replace `target` with the current lines of `sources`, all at once. Gives their number.

    Writers wait meanwhile, and then append to the new file.
    """
    kept = 0
    with locked(target), replacing(target) as file:
        for line in current_lines(sources):
            file.write(json_bytes(without_tear_mark(line)) + b"\n")
            kept += 1
    return kept
