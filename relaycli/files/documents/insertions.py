"""What is put into a document's text: pictures' labels, charts and comments.

The converters would skip these, or escape their Markdown. So each goes through as a mark, a word
that no document holds, which is replaced afterwards.
"""

import hashlib
import re
import secrets
from typing import NamedTuple

from relaycli.core.file_part import reference_to
from relaycli.files.documents import pictures
from relaycli.files.documents.conversion import SAVE_AS_PDF, Converted, Picture, UnreadableError
from relaycli.files.documents.metafiles import contents_of

PICTURES_LEFT_OUT = "pictures are left out"
_LINKED = f"pictures that it only links to are left out. {SAVE_AS_PDF}"
_DRAWINGS = f"of an EMF, WMF, SVG or damaged picture, only words and photos are read. {SAVE_AS_PDF}"


class _Insertion(NamedTuple):
    text: str
    is_block: bool = False
    picture: Picture | None = None


class Insertions:
    """Hands out marks, and collects a conversion's losses."""

    def __init__(self, *, with_pictures: bool) -> None:
        self.losses: list[str] = []
        self._with_pictures = with_pictures
        self._prefix = f"m{secrets.token_hex(8)}x"
        self._insertions: list[_Insertion] = []
        self._marks_of_pictures: dict[object, str] = {}
        self._unread_weight = 0

    def inline(self, text: str) -> str:
        """Return a mark for text that stays in its line."""
        return self._mark(_Insertion(text))

    def block(self, text: str) -> str:
        """Return a mark for Markdown that needs lines of its own."""
        return self._mark(_Insertion(text, is_block=True))

    def comment(self, author: str, text: str) -> str:
        """Return a mark for a reviewer's comment."""
        words = " ".join(text.split())
        by = f" by {author}" if author else ""
        return self.inline(f"[Comment{by}: {words}]") if words else ""

    def refuse(self, loss: str) -> None:
        """Raise for what cannot be read, unless only the text was asked for."""
        if self._with_pictures:
            raise UnreadableError(loss)
        self.losses.append(loss)

    def picture(
        self, data: bytes | None, size: pictures.Size | None = None, crop: pictures.Crop = ()
    ) -> str:
        """Return a mark for a picture, or an empty string if it is not sent.

        `data` is `None` if the document only links to it. `size` is the size at which it shows.
        """
        if size and pictures.is_decorative(size):
            return ""
        if data is None:
            self.losses.append(_LINKED)
            return ""
        key = data, size, crop
        if key not in self._marks_of_pictures:
            self._marks_of_pictures[key] = self._new_picture(data, size, crop)
        return self._marks_of_pictures[key]

    def finish(self, converted: str) -> Converted:
        """Replace the marks in a converter's Markdown."""
        used: dict[Picture, None] = {}
        mark = re.compile(rf"{self._prefix}(\d+)x")

        def filled(line: str) -> str:
            def text_of(found: re.Match[str]) -> str:
                text, is_block, picture = self._insertions[int(found[1])]
                text = mark.sub(text_of, text)  # A text box may hold a picture.
                if picture:
                    used[picture] = None
                if line.startswith("|"):
                    return re.sub(r"\n+", "<br>", re.sub(r"(?<!\\)\|", r"\\|", text))
                return f"\n\n{text}\n\n" if is_block and found[0] != line else text

            if not mark.search(line):
                return line
            return re.sub(r" *\n\n\s*", "\n\n", mark.sub(text_of, line)).strip("\n")

        text = "\n".join(map(filled, converted.split("\n"))).strip()
        if self._unread_weight > len(text):
            raise UnreadableError(f"it is mostly pictures that relay cannot read. {SAVE_AS_PDF}")
        return text, list(dict.fromkeys(self.losses)), list(used)

    def _mark(self, insertion: _Insertion) -> str:
        if not insertion.text:
            return ""
        self._insertions.append(insertion)
        return f"{self._prefix}{len(self._insertions) - 1}x"

    def _new_picture(self, data: bytes, size: pictures.Size | None, crop: pictures.Crop) -> str:
        try:
            picture = pictures.prepared(data, size, crop)
        except ValueError:
            return self._drawing(data, size, crop)
        if picture is None:
            return ""
        if not self._with_pictures:
            self.losses.append(PICTURES_LEFT_OUT)
            return ""
        label = reference_to("image", hashlib.sha256(picture[0]).hexdigest())
        return self._mark(_Insertion(label, picture=picture))

    def _drawing(self, data: bytes, size: pictures.Size | None, crop: pictures.Crop) -> str:
        words, bitmaps = contents_of(data)
        if len(bitmaps) == 1 and not words:  # Only a wrapper, as around a pasted scan.
            return self.picture(bitmaps[0], size, crop)
        self.losses.append(_DRAWINGS if self._with_pictures else PICTURES_LEFT_OUT)
        marks = [self.block(words and f"[Drawing]\n{words}"), *map(self.picture, bitmaps)]
        if self._with_pictures and not any(marks):
            self._unread_weight += pictures.weight_of(size)
        return " ".join(filter(None, marks))
