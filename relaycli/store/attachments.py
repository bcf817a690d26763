"""The images and PDFs in a cassette. Each has one line, however many calls send it."""

import base64
import hashlib

from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.store.records import Record, RecordKey


class StoredFile(Record):
    """A file's bytes. Requests name it by their digest."""

    __slots__ = ()
    KIND = "file"

    @classmethod
    def key_for(cls, sha256: str) -> RecordKey:
        return cls.KIND, sha256

    @classmethod
    def encode(cls, part: FilePart) -> JsonObject:
        return cls._encode(sha256=part.sha256, mediaType=part.media_type, base64=part.base64())

    @property
    def key(self) -> RecordKey:
        return self.key_for(self.sha256)

    @property
    def sha256(self) -> str:
        return str(self.data.get("sha256"))

    def read(self) -> bytes:
        try:
            return base64.b64decode(str(self.data.get("base64")))
        except ValueError:
            return b""

    def fault(self, *, check_request: bool = False) -> str | None:
        is_whole = hashlib.sha256(self.read()).hexdigest() == self.sha256
        return None if is_whole else "the file's bytes do not match their digest"
