"""A page's form values and annotations, which PDFium leaves out of its text."""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from relaycli.files.documents.pdf.geometry import Box, area, overlaps

# It holds a field's place, so that a value stays in the column of the label above or below it.
_EMPTY_FIELD = "____"
_PASSWORD_FLAG = 1 << 13


class Annotations(NamedTuple):
    """What the annotations that a reader sees add to a page."""

    written: list[tuple[str, Box]]
    """What is filled in or typed."""
    covers: list[Box]
    """The places where they may hide the page's own text."""
    has_marks: bool


def read_annotations(page: Any) -> Annotations:
    """Read a page's form values, notes and other marks."""
    from pypdfium2 import raw

    written, covers, has_marks = [], [], False
    for annotation in _each_annotation(page):
        kind, box = raw.FPDFAnnot_GetSubtype(annotation), _box_of(annotation)
        if kind in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP) or _is_hidden(page, annotation):
            continue
        if kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
            text = _field_value(page.formenv, annotation) or _EMPTY_FIELD
        else:
            note = _wide_text(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
            text = note and (note if kind == raw.FPDF_ANNOT_FREETEXT else f"[Note: {note}]")
            has_marks |= not note or kind not in (raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_TEXT)
            if kind != raw.FPDF_ANNOT_TEXT:
                covers.append(box)
        left, bottom, right, top = box
        if text:  # A tall field's label is level with its first line.
            written.append((" ".join(text.split()), (left, max(bottom, top - 24), right, top)))
    is_filled_in = any(text != _EMPTY_FIELD for text, _ in written)
    return Annotations(written if is_filled_in else [], covers, has_marks)


def flatten(page: Any) -> None:
    """Make the annotations that a reader sees a part of the page, and drop the others."""
    from pypdfium2 import raw

    for annotation in _each_annotation(page):
        if _is_hidden(page, annotation):
            raw.FPDFAnnot_SetFlags(annotation, raw.FPDF_ANNOT_FLAG_HIDDEN)
    page.flatten()


def _each_annotation(page: Any) -> Iterator[Any]:
    from pypdfium2 import raw

    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        yield annotation
        raw.FPDFPage_CloseAnnot(annotation)


def _box_of(annotation: Any) -> Box:
    from pypdfium2 import raw

    rect = raw.FS_RECTF()
    raw.FPDFAnnot_GetRect(annotation, rect)
    left, right = sorted((rect.left, rect.right))
    bottom, top = sorted((rect.bottom, rect.top))
    return left, bottom, right, top


def _is_hidden(page: Any, annotation: Any) -> bool:
    from pypdfium2 import raw

    flags, box = raw.FPDFAnnot_GetFlags(annotation), _box_of(annotation)
    if flags & (raw.FPDF_ANNOT_FLAG_HIDDEN | raw.FPDF_ANNOT_FLAG_NOVIEW):
        return True
    if not overlaps(page.get_bbox(), box):
        return True
    kind, opacity = raw.FPDFAnnot_GetSubtype(annotation), ctypes.c_float(1)
    raw.FPDFAnnot_GetNumberValue(annotation, b"CA", opacity)
    # A viewer shows a note's icon at a size of its own, and says that a document is signed.
    has_no_size = not area(box) and kind != raw.FPDF_ANNOT_TEXT
    return not opacity.value or (has_no_size and not _is_signature(page, annotation))


def _is_signature(page: Any, annotation: Any) -> bool:
    from pypdfium2 import raw

    if not page.formenv:
        return False
    kind = raw.FPDFAnnot_GetFormFieldType(page.formenv, annotation)
    return bool(kind == raw.FPDF_FORMFIELD_SIGNATURE)


def _field_value(form: Any, field: Any) -> str:
    from pypdfium2 import raw

    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return "☒" if raw.FPDFAnnot_IsChecked(form, field) else "☐"
    if kind == raw.FPDF_FORMFIELD_SIGNATURE:
        return "[signed]" if raw.FPDFAnnot_HasKey(field, b"V") else ""
    if raw.FPDFAnnot_GetFormFieldFlags(form, field) & _PASSWORD_FLAG:
        return "*" * len(_wide_text(raw.FPDFAnnot_GetFormFieldValue, form, field))
    options = range(max(raw.FPDFAnnot_GetOptionCount(form, field), 0))
    chosen = [at for at in options if raw.FPDFAnnot_IsOptionSelected(form, field, at)]
    labels = (_wide_text(raw.FPDFAnnot_GetOptionLabel, form, field, at) for at in chosen)
    return ", ".join(labels) or _wide_text(raw.FPDFAnnot_GetFormFieldValue, form, field)


def _wide_text(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
