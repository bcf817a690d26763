"""A document's text, with the pictures that it labels."""

from collections.abc import Sequence
from typing import Self

from relaycli.core.file_part import FilePart


class IllustratedText(str):
    """Text in which a label such as `[Picture 3f9a2c1d]` stands for each of `files`."""

    files: tuple[FilePart, ...]

    @classmethod
    def of(cls, text: str, files: Sequence[FilePart]) -> Self:
        illustrated = cls(text)
        illustrated.files = tuple(files)
        return illustrated


def files_of(content: str | FilePart) -> tuple[FilePart, ...]:
    """Return the images and PDFs that are sent for a file that has been read."""
    if isinstance(content, FilePart):
        return (content,)
    return content.files if isinstance(content, IllustratedText) else ()
