"""Reading the files that rows name, or that rows stand for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.storage import is_private
from relaycli.core.plumbing.text import counted
from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import InputReader, under_name
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.columns import Columns, column_named
from relaycli.files.tables.spooled import Attached, Content, RowWithContent


@contextmanager
def summarizing_losses(reader: InputReader) -> Iterator[InputReader]:
    """Yield a reader for many files. Each kind of loss is reported once, when the block ends."""
    losses: defaultdict[str, list[object]] = defaultdict(list)
    try:
        yield reader._replace(on_loss=lambda name, loss: losses[loss].append(name))
    finally:
        for loss, (first, *others) in losses.items():
            more = f" and {counted(len(others), 'more file')}" if others else ""
            reader.on_loss(f"{first}{more}", loss)


def read_row_file(path: Path, reader: InputReader) -> str | FilePart:
    """Read a file. An attachment's bytes are read again when sent, so that no row holds them."""
    content = reader.read_file(path)
    if isinstance(content, str):
        return content
    return content.replace(source=path.absolute().read_bytes)


def with_attachments(
    rows: Iterable[JsonObject], columns: Columns, folder: Path, reader: InputReader
) -> Iterator[JsonObject]:
    """Give each row the files that its cells name. Their paths start at `folder`."""
    with summarizing_losses(reader) as quiet:
        for row in rows:
            cells = (row.get(column_named(column, row) or "") for column in columns.attached)
            names = list(filter(None, (cell_text(cell).strip() for cell in cells)))
            content = (row.content if isinstance(row, RowWithContent) else None) or Attached()
            if isinstance(content, Attached):
                try:
                    content = _with_files(content, names, folder, quiet)
                except UsageError as error:
                    content = error
            yield RowWithContent(row, content)


def _with_files(own: Attached, names: list[str], folder: Path, reader: InputReader) -> Attached:
    files, texts = list(own.files), []
    for name in names:
        content = read_row_file(_checked_path(name, folder), reader)
        files += files_of(content)
        if isinstance(content, FilePart):
            continue
        if not content.strip():
            raise UsageError(f"{name} is empty")
        texts.append(under_name(name, content) if len(names) > 1 else content)
    return own._replace(files=tuple(files), text="\n\n".join(texts))


def _checked_path(name: str, folder: Path) -> Path:
    """Return the path that a cell names. A table is untrusted, so private files are refused."""
    path = folder / name
    try:
        if not path.exists():  # A table from Windows.
            path = folder / name.replace("\\", "/")
        real, is_special = path.resolve(), path.exists() and not path.is_file()
    except (OSError, ValueError, RuntimeError):
        raise UsageError(f"{name[:80]!r} is no file's name") from None
    if all(is_private(real, root.resolve()) for root in (folder, Path())):
        raise UsageError(f"{name} is hidden, or outside the rows' folder and the working one")
    if is_special:
        raise UsageError(f"{name} is not a file")
    return path


def with_document(cells: JsonObject, content: Content) -> JsonObject:
    """Return a row's cells, with the text of its documents as part of `input`."""
    if not isinstance(content, Attached):
        return cells
    own = "" if "input" in content.labels else cell_text(cells.get("input"))
    files = (file for file in content.files if not file.is_picture)  # The text labels those.
    texts = [own, content.text, *map(_text_of, files)]
    return cells | {"input": "\n\n".join(filter(None, texts))}


def _text_of(file: FilePart) -> str:
    """Return a file's text, or its label if it has none, as with an image or a scan."""
    with suppress(UsageError):
        text = InputReader(as_text=True).read_stream(BytesIO(file.read()), "")
        if isinstance(text, str):
            return text
    return file.replace(name="").label
