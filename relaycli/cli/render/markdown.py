"""Markdown for a terminal, line by line. Whatever might be code is shown as it was written.

A CommonMark renderer takes `a*b*c` and `__init__` for emphasis, drops backslashes and indentation,
and breaks long lines. Here a mark goes only where it is beyond doubt, and only sentences wrap.
"""

import re
from collections.abc import Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.table import Table
from rich.text import Text

from relaycli.core.code_blocks import CodeBlock

_CODE_SPAN = re.compile(r"(?<![`\\])(`++)(.{1,1000}?)(?<!`)\1(?!`)")
# A mark that has been read is replaced by NUL, which a printable text never holds.
_TAKEN = "\0"
_BEFORE_EMPHASIS = r"(?<![^\s\0(\[\"'\u2010-\u201f\u3000-\uffef])"
_EMPHASISED = r"(?=[\w\0\"'\[($\u2010-\U0001faff]).{1,1000}?(?<![\s*\\(])"
_AFTER_EMPHASIS = r"(?![A-Za-z0-9(])"
_EMPHASIS = [
    (re.compile(rf"{_BEFORE_EMPHASIS}{marks}({_EMPHASISED}){marks}{_AFTER_EMPHASIS}"), style)
    for marks, style in (
        (r"\*\*\*", "bold italic"),
        (r"\*\*(?!\*)", "bold"),
        (r"\*(?!\*)", "italic"),
        ("~~", "strike"),
    )
]
_SIGNS_OF_CODE = re.compile(r"[\t|{}\\]|&&|\s--?[a-z]|\$[({A-Za-z_]|\w=\S|^\s*[\w.]+ ?= |;$")
_END_OF_A_SENTENCE = re.compile(r"[.!?:]\W*(\s|$)")
_HEADING = re.compile(r"(#{1,6}) +(\S.*)")
_LIST_ITEM = re.compile(r"( *)([-*]|\d{1,9}[.)]) +(?=\S)")
_TABLE_RULE = re.compile(r" *:?-+:? *")
_LINES_OF_CONTEXT = 200

Shown = Text | Table
"""A `Text` is one line, which the terminal itself is left to wrap."""


class MarkdownLines:
    """Renders an answer's lines as they become whole. They must be printable."""

    def __init__(self, width: int) -> None:
        self._width = width
        self._held: list[str] = []
        """Lines whose meaning depends on the next: a table's rows, or a heading or comment."""
        self._block: CodeBlock | None = None
        self._code: list[str] = []
        self._code_shown = 0

    def render(self, lines: Sequence[str]) -> Iterator[Shown]:
        """Yield what can be shown for good, now that these lines have come."""
        for line in lines:
            if self._block:
                yield from self._code_line(self._block, line)
            else:
                yield from self._text_line(line)
        yield from self._new_code()

    def finish(self) -> Iterator[Shown]:
        """Yield the lines that are held back."""
        held, self._held = self._held, []
        table = _table(held)
        if table:
            yield table
        else:
            yield from map(Text, held)

    def preview(self, unfinished: str) -> list[Text]:
        """Show what is not final yet, with the start of the next line."""
        if self._block:
            return [Text(self._block.without_margin(unfinished))]
        return [*map(Text, self._held), *_prose(unfinished, self._width)]

    def _code_line(self, block: CodeBlock, line: str) -> Iterator[Shown]:
        code = block.take(line)
        if code is None:
            yield from self._new_code()
            yield _rule("")
            self._block = None
        else:
            self._code.append(code)

    def _new_code(self) -> Iterator[Text]:
        count = len(self._code) - self._code_shown
        if self._block and count:
            # The lines before tell whether a string or a comment is open.
            with_context = self._code[-count - _LINES_OF_CONTEXT :]
            yield from _highlighted(with_context, self._block.language)[-count:]
            self._code_shown = len(self._code)

    def _text_line(self, line: str) -> Iterator[Shown]:
        if self._held and _is_row(self._held[0]) and _is_row(line):
            self._held.append(line)
            return
        if self._held and not _is_row(self._held[0]) and not line.strip():
            yield from _prose("#" + self._held.pop(), self._width)
        yield from self.finish()
        self._block = CodeBlock.opened_by(line)
        if self._block:
            self._code, self._code_shown = [], 0
            yield _rule(self._block.language)
        elif _is_row(line) or line.startswith("# "):
            self._held.append(line)
        else:
            yield from _prose(line, self._width)


def _rule(label: str) -> Text:
    return Text(f"─── {label}".rstrip(), style="dim")


def _highlighted(lines: list[str], language: str) -> list[Text]:
    if language:
        from rich.syntax import Syntax

        code = "\n".join(lines) + "\n"
        text = Syntax(code, language, theme="ansi_dark", tab_size=0).highlight(code)
        if text.plain == code:
            return list(text.split("\n"))
    return list(map(Text, lines))


def _prose(line: str, width: int) -> list[Text]:
    """Render a line that is outside any code block."""
    heading, item = _HEADING.fullmatch(line), _LIST_ITEM.match(line)
    if heading and heading[1] != "#":
        text, unbroken = _inline(heading[2])
        text.stylize("bold underline")
        return _wrapped(text, unbroken, width, 0)
    if item and item[2] in "-*":
        line = f"{item[1]}•{line[item.end(2) :]}"
    text, unbroken = _inline(line)
    reads_as_prose = item or _END_OF_A_SENTENCE.search(unbroken)
    if not reads_as_prose or _SIGNS_OF_CODE.search(unbroken):
        return [text]
    indent = item.end() if item else len(line) - len(line.lstrip(" "))
    return _wrapped(text, unbroken, width, indent)


def _inline(line: str) -> tuple[Text, str]:
    """Style code spans and emphasis. Also return the same text with the spans' code blotted out."""
    text = Text(line)
    masked = _CODE_SPAN.sub(lambda span: "x" * len(span[0]), line)
    is_code = _SIGNS_OF_CODE.search(masked)
    if not is_code:  # There, backticks may be a shell's.
        masked = _CODE_SPAN.sub(lambda span: _without_marks(span, 2, "x" * len(span[2])), line)
    for span in _CODE_SPAN.finditer(line):
        text.stylize("cyan", *span.span())
    for pattern, style in _EMPHASIS:
        if not (is_code and style == "italic"):
            for found in pattern.finditer(masked):
                text.stylize(style, *found.span())
            masked = pattern.sub(lambda found: _without_marks(found, 1, found[1]), masked)
    kept = (text[run.start() : run.end()] for run in re.finditer(rf"[^{_TAKEN}]+", masked))
    return Text().join(kept), masked.replace(_TAKEN, "")


def _without_marks(found: re.Match[str], group: int, content: str) -> str:
    marks = _TAKEN * (found.start(group) - found.start())
    return marks + content + marks


def _wrapped(text: Text, unbroken: str, width: int, indent: int) -> list[Text]:
    """Break a line at the spaces of `unbroken`. A word that is too long stays whole."""
    indent = min(indent, width // 2)
    breaks, used, plain = [], 0, text.plain
    for word in re.finditer(r" *[^ ]+", unbroken):
        piece = plain[word.start() : word.end()]
        used += cell_len(piece)
        if used > width and word.start() > indent:
            breaks.append(word.end() - len(word[0].lstrip(" ")))
            used = indent + cell_len(piece.lstrip(" "))
    lines = list(text.divide(breaks))
    for line in lines[:-1]:
        line.rstrip()
    for line in lines[1:]:
        line.pad_left(indent)
    return lines


def _is_row(line: str) -> bool:
    return line.lstrip(" ").startswith("|")


def _cells(row: str) -> list[str]:
    row = row.strip()
    masked = _CODE_SPAN.sub(lambda span: "x" * len(span[0]), row).replace("\\|", "xx")
    cells = re.finditer(r"(?<=\|)(?:[^|]+|(?=\|))", masked)
    return [row[cell.start() : cell.end()].strip().replace("\\|", "|") for cell in cells]


def _table(lines: list[str]) -> Table | None:
    """Make a table of rows that have a rule under the first, and equally many cells."""
    rows = list(map(_cells, lines))
    if len(rows) < 2 or not rows[0] or any(len(row) != len(rows[0]) for row in rows):
        return None
    headings, rules, *body = rows
    if not all(map(_TABLE_RULE.fullmatch, rules)):
        return None
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, rule in zip(headings, rules, strict=True):
        table.add_column(_inline(heading)[0], overflow="fold")
        if rule.endswith(":") and not rule.startswith(":"):
            table.columns[-1].justify = "right"
    for row in body:
        table.add_row(*(_inline(cell)[0] for cell in row))
    return table
