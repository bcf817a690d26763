"""Writing lines as the kind of table that a file's suffix names."""

from collections.abc import Mapping, Sequence

from relaycli.core.plumbing.spool import SpooledList
from relaycli.files.destination import Destination
from relaycli.runs.output.delimited import DELIMITERS, encode_line
from relaycli.runs.output.formats import Counts, binary_table
from relaycli.runs.output.layout import Line


class TableWriter:
    """Writes to a destination's draft. `types` has the schema's `type` for some of the columns."""

    def __init__(
        self, destination: Destination, names: Sequence[str], types: Mapping[str, object]
    ) -> None:
        self._destination = destination
        self._names, self._types = names, types
        self._binary = binary_table(destination.path)
        self._lines: SpooledList[Line] = SpooledList()
        self._delimiter = DELIMITERS.get(destination.path.suffix.lower(), ",")
        self.header = encode_line(names, self._delimiter)
        if not self._binary:
            destination.write(self.header)

    def add(self, line: Line) -> bytes:
        """Add a line. Also return it as text, which for a binary table is CSV."""
        text = encode_line(map(line.get, self._names), self._delimiter)
        if self._binary:
            self._lines.append(line)
        else:
            self._destination.write(text)
        return text

    def finish(self, counts: Counts) -> None:
        """Complete the draft. A binary table is written only now, once all its lines are known."""
        if self._binary:
            draft = self._destination.draft
            self._binary.write_lines(draft, self._names, self._lines, self._types, counts)

    def close(self) -> None:
        self._lines.close()
