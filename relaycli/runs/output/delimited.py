"""Tables of results as CSV and TSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

from relaycli.core.errors import UsageError
from relaycli.core.inputs import undecodable
from relaycli.core.plumbing.jsontext import well_formed
from relaycli.core.plumbing.limits import MAX_REPLY_BYTES
from relaycli.files.tables.cells import cell_text
from relaycli.files.tables.columns import deduplicated
from relaycli.files.tables.formulas import escaped
from relaycli.runs.output.layout import Line

DELIMITERS = {".csv": ",", ".tsv": "\t"}


def encode_line(cells: Iterable[object], delimiter: str) -> bytes:
    """Return one record."""
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(escaped(cell_text(c)) for c in cells)
    return well_formed(line.getvalue()).encode()


def read_lines(path: Path) -> Iterator[Line]:
    """Read a table back. A spreadsheet may have saved it with another separator meanwhile."""
    csv.field_size_limit(MAX_REPLY_BYTES)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            header = file.readline()
            file.seek(0)
            own = DELIMITERS[path.suffix.lower()]
            delimiter = own if own in header else max(",;\t", key=header.count)
            reader = csv.reader(file, delimiter=delimiter, strict=True)
            names = deduplicated(next(reader, []))
            for cells in reader:
                if any(cells[len(names) :]):
                    raise csv.Error("it has more cells than the header")
                yield dict(zip(names, [*cells, *[""] * len(names)], strict=False))
    except UnicodeError:
        raise undecodable(path, None) from None
    except csv.Error as error:
        raise UsageError(f"{path}:{reader.line_num}: the row is malformed ({error})") from None
