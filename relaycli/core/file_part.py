"""An image or a PDF in a message."""

import base64
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from relaycli.core.errors import UnsendableFileError, UsageError
from relaycli.core.inputs import opened, read_bytes
from relaycli.core.json_model import JsonModel, NotSerialized, Omittable
from relaycli.core.media import MEDIA_NAMES, PDF, FileKind, MediaType, media_type_of
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.text import file_size

REFERENCE = re.compile(r"(?i)\[(?:Picture|PDF) ([\da-f]{8})\]")


def reference_to(kind: FileKind, sha256: str) -> str:
    """Return the label that stands for a file in a document's text.

    It comes from the content, so it is unique among documents and outlives an edit.
    """
    return f"[{'PDF' if kind == 'pdf' else 'Picture'} {sha256[:8]}]"


class FilePart(JsonModel):
    """An image or a PDF. Make one with `from_path` or `from_bytes`.

    Its JSON has the digest of its bytes and not its name, so a renamed file is the same file.
    """

    type: Literal["file"] = "file"
    media_type: MediaType
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    in_document: Omittable[Literal["needed", "optional"]] = None
    """Set if it came out of a document. A model that takes no images goes without optional ones."""

    name: NotSerialized[str] = ""
    size: NotSerialized[int] = 0
    pages: NotSerialized[int] = 0
    """0 until the file has been opened and found sound."""
    source: NotSerialized[Callable[[], bytes] | None] = None

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "") -> Self:
        """Make a part of a PDF, or of an image of a kind that relay reads. Raises `UsageError`."""
        media_type = media_type_of(data)
        if not media_type:
            raise UsageError(
                f"{name or 'The file'} is no PNG, JPEG, WebP, GIF or PDF, nor TIFF or HEIC"
            )
        digest, source = hashlib.sha256(data).hexdigest(), partial(bytes, data)
        return cls(media_type=media_type, sha256=digest, name=name, size=len(data), source=source)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Like `from_bytes`, for a file."""
        with opened(Path(path)) as file:
            return cls.from_bytes(read_bytes(file, path), Path(path).name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FilePart) and other.sha256 == self.sha256

    def __hash__(self) -> int:
        return hash(self.sha256)

    @property
    def kind(self) -> FileKind:
        """`image` or `pdf`."""
        return "pdf" if self.media_type == PDF else "image"

    @property
    def label(self) -> str:
        """The name, kind and size, as far as they are known, and the start of the digest."""
        size = file_size(self.size) if self.size else ""
        facts = filter(None, [self.name, MEDIA_NAMES[self.media_type], size, self.sha256[:8]])
        return f"[{', '.join(facts)}]"

    @property
    def reference(self) -> str:
        """The label that stands for it in its document's text."""
        return reference_to(self.kind, self.sha256)

    @property
    def is_picture(self) -> bool:
        """Whether it is an image in a document."""
        return self.kind == "image" and self.in_document is not None

    @property
    def facts(self) -> JsonObject:
        """What is stored beside the JSON, to show the file without its bytes."""
        return {"name": self.name, "size": self.size, "pages": self.pages}

    def read(self) -> bytes:
        """Return the bytes. Raises `ModelInvocationError` if they are gone or have changed."""
        try:
            data = self.source() if self.source else None
        except (OSError, ValueError):
            data = None
        if data is None or hashlib.sha256(data).hexdigest() != self.sha256:
            cause = "are not at hand" if data is None else "have changed since they were read"
            raise UnsendableFileError(f"The bytes of {self.label} {cause}")
        return data

    def base64(self) -> str:
        """Return the bytes in base64."""
        return base64.b64encode(self.read()).decode()


def files_for(text: str, files: Sequence[FilePart]) -> tuple[FilePart, ...]:
    """Return the files that go with a text. Those of a document go, once, where their labels do."""
    if not any(file.in_document for file in files):
        return tuple(files)
    labelled = {digest.lower() for digest in REFERENCE.findall(text)}
    chosen = []
    for file in files:
        if not file.in_document:
            chosen.append(file)
        elif file.sha256[:8] in labelled:
            labelled.remove(file.sha256[:8])
            chosen.append(file)
    return tuple(chosen)
