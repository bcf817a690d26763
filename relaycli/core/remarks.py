"""An input that is a document with a question beside it."""

from typing import Self


class RemarkedText(str):
    """Both as one text. Only `document` is split or quoted, and `remark` goes with every part."""

    remark: str
    document: str

    @classmethod
    def of(cls, remark: str, document: str) -> Self:
        text = cls("\n\n".join(filter(None, [remark, document])))
        text.remark, text.document = remark, document
        if isinstance(document, RemarkedText):
            text.remark = "\n\n".join(filter(None, [remark, document.remark]))
            text.document = document.document
        return text
