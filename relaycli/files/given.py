"""Reading what a user names as input: files, folders and patterns."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.limits import MAX_INPUT_BYTES, in_mib
from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import DOCUMENT_SUFFIXES, InputReader, under_name

_SNIFFED_BYTES = 8192


class GivenFile(NamedTuple):
    """A file that has been read."""

    name: str
    content: str | FilePart
    is_of_set: bool = False
    """Whether a folder or a pattern named it."""

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, str) else self.content.size

    @property
    def attachments(self) -> tuple[FilePart, ...]:
        return files_of(self.content)

    def texts(self, *, named: bool) -> list[str]:
        """Return what it adds to a prompt's text. One of a set always comes under its name."""
        if isinstance(self.content, FilePart):
            label = f"(attached {self.content.kind})"
            return [under_name(self.name, label)] if self.is_of_set else []
        if named or self.is_of_set:
            return [under_name(self.name, self.content)]
        return [self.content]


def read_given(
    sources: Sequence[str | os.PathLike[str] | FilePart],
    reader: InputReader,
    on_notice: Callable[[str], object],
    leave_out: Collection[Path] = (),
) -> list[GivenFile]:
    """Read files, folders and patterns. `leave_out` has files that are no folder's input."""
    files, size = [], 0
    for source in sources:
        for file in _read(source, reader, on_notice, leave_out):
            files.append(file)
            size += file.size
            if size > MAX_INPUT_BYTES:
                limit = in_mib(MAX_INPUT_BYTES)
                raise UsageError(f"Together, the files are past the limit of {limit}")
    return files


def _read(
    source: str | os.PathLike[str] | FilePart,
    reader: InputReader,
    on_notice: Callable[[str], object],
    leave_out: Collection[Path],
) -> Iterator[GivenFile]:
    if isinstance(source, FilePart):
        if reader.as_text:
            yield GivenFile(source.name, reader.read_stream(BytesIO(source.read()), source.label))
        else:
            yield GivenFile(source.name, source)
        return
    from relaycli.files.tables.attachments import summarizing_losses
    from relaycli.files.tables.file_set import FileSet

    path = Path(source)
    file_set = FileSet.named_by(path)
    if file_set is None:
        yield GivenFile(path.as_posix(), reader.read_file(path))
        return
    count = 0
    with summarizing_losses(reader) as quiet:
        for member in file_set.paths(leave_out, on_notice):
            content = _read_member(member, quiet)
            if content is not None:
                count += 1
                yield GivenFile(member.as_posix(), content, is_of_set=True)
    if not count:
        raise UsageError(f"There is no file to send in {path}")


def _read_member(path: Path, reader: InputReader) -> str | FilePart | None:
    """Read a folder's file. One with nothing for a reader, such as a program, is passed over."""
    try:
        return reader.read_file(path)
    except UsageError:
        if path.suffix.lower() in DOCUMENT_SUFFIXES or not _is_binary(path):
            raise
    reader.on_loss(path, "left out, being neither text nor a document")
    return None


def _is_binary(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(_SNIFFED_BYTES)
    except OSError:
        return False
    is_utf16 = start.startswith((b"\xff\xfe", b"\xfe\xff"))
    return b"\0" in start and not is_utf16
