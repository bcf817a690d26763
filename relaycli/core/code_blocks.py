"""Finding the fenced code in Markdown, line by line and without changing a character of it.

A Markdown parser would change tabs and line endings, and end a list's block at an unindented line.
"""

import re

_OPENING = re.compile(
    r"(?P<margin>[ \t>]{0,40}(?:(?:[-*+]|\d{1,9}[.)]) +)?)"
    r"(?P<marks>`{3,}+(?!.*`)|~{3,}+(?![~^]))[ \t]*(?P<language>[\w+#.-]*)"
)
_LIST_MARKER = re.compile(r"[^ \t>]")
_MAX_INDENT_OF_A_CLOSING = 3


class CodeBlock:
    """A block that has been opened. Give it each further line, until it `is_closed`."""

    def __init__(self, margin: str, marks: str, language: str) -> None:
        self.marks = marks
        self.language = language
        self.is_closed = False
        self._margin = _LIST_MARKER.sub(" ", margin)
        self._inner_blocks = 0

    @classmethod
    def opened_by(cls, line: str) -> "CodeBlock | None":
        """Return the block that a line starts, if it is a fence."""
        opening = _OPENING.match(line)
        if opening is None:
            return None
        return cls(opening["margin"], opening["marks"], opening["language"])

    def without_margin(self, line: str) -> str:
        """Remove the indentation that a list or a quotation gave to the whole block."""
        margin = self._margin
        while not line.startswith(margin):
            margin = margin[:-1]
        return line.removeprefix(margin)

    def take(self, line: str) -> str | None:
        """Return the code on the next line, or `None` if that line closes the block."""
        code = self.without_margin(line)
        fence = code.lstrip(" ").rstrip()
        indent = len(code) - len(code.lstrip(" "))
        if indent > _MAX_INDENT_OF_A_CLOSING or not fence.startswith(self.marks):
            return code
        if fence.strip(self.marks[0]):
            # Models often fence a Markdown document with the same marks as the code inside it.
            if self.language.lower() in ("markdown", "md"):
                self._inner_blocks += 1
            return code
        if self._inner_blocks:
            self._inner_blocks -= 1
            return code
        self.is_closed = True
        return None


def first_code_block(text: str) -> str | None:
    """Return the code of the first fenced block, or `None` if there is none."""
    block, lines = None, []
    for line in _lines(text):
        if block is None:
            block = CodeBlock.opened_by(line)
            continue
        code = block.take(line)
        if code is None:
            break
        lines.append(code)
    return "".join(lines) if block else None


def with_code_closed(text: str) -> str:
    """Close a block that a text leaves open, so that it does not swallow what follows."""
    block = None
    for line in _lines(text):
        if block is None or block.is_closed:
            block = CodeBlock.opened_by(line)
        else:
            block.take(line)
    if block is None or block.is_closed:
        return text
    return f"{text}\n{block.marks}"


def fenced(text: str) -> str:
    """Put a text into a code block that nothing in it can close."""
    longest = max(map(len, re.findall(r"`+", text)), default=0)
    marks = "`" * max(longest + 1, 3)
    return f"{marks}\n{text}\n{marks}"


def _lines(text: str) -> list[str]:
    # Unlike splitlines, this takes no form feed or U+2028 for the end of a line.
    return re.findall(r"[^\n]*\n|[^\n]+", text)
