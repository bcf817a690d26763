"""A page's form values and annotations, which PDFium leaves out of its text."""

import ctypes
from collections.abc import Callable
from typing import Any

from relaycli.documents.pdf.shapes import Box

# It holds a field's place, so that a value stays in the column of the label above or below it.
_EMPTY_FIELD = "____"


def read_annotations(page: Any) -> tuple[list[tuple[str, Box]], bool]:
    """Return what is filled in or typed on a page, and whether anything else is drawn on it."""
    from pypdfium2 import raw

    written, has_marks = [], False
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation, rect = raw.FPDFPage_GetAnnot(page, index), raw.FS_RECTF()
        kind = raw.FPDFAnnot_GetSubtype(annotation)
        raw.FPDFAnnot_GetRect(annotation, rect)
        is_hidden = raw.FPDFAnnot_GetFlags(annotation) & raw.FPDF_ANNOT_FLAG_HIDDEN
        if not is_hidden and kind not in (raw.FPDF_ANNOT_LINK, raw.FPDF_ANNOT_POPUP):
            if kind == raw.FPDF_ANNOT_WIDGET and page.formenv:
                text = _field_value(page.formenv, annotation) or _EMPTY_FIELD
            else:
                note = _wide_text(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
                text = note and (note if kind == raw.FPDF_ANNOT_FREETEXT else f"[Note: {note}]")
                has_marks |= not note or kind not in (raw.FPDF_ANNOT_FREETEXT, raw.FPDF_ANNOT_TEXT)
            left, right = sorted((rect.left, rect.right))
            bottom, top = sorted((rect.bottom, rect.top))
            if text:  # A tall field's label is level with its first line.
                written.append((" ".join(text.split()), (left, max(bottom, top - 24), right, top)))
        raw.FPDFPage_CloseAnnot(annotation)
    is_filled_in = any(text != _EMPTY_FIELD for text, _ in written)
    return written if is_filled_in else [], has_marks


def _field_value(form: Any, field: Any) -> str:
    from pypdfium2 import raw

    kind = raw.FPDFAnnot_GetFormFieldType(form, field)
    if kind in (raw.FPDF_FORMFIELD_CHECKBOX, raw.FPDF_FORMFIELD_RADIOBUTTON):
        return "☒" if raw.FPDFAnnot_IsChecked(form, field) else "☐"
    if kind == raw.FPDF_FORMFIELD_SIGNATURE:
        return "[signed]" if raw.FPDFAnnot_HasKey(field, b"V") else ""
    options = range(max(raw.FPDFAnnot_GetOptionCount(form, field), 0))
    chosen = [at for at in options if raw.FPDFAnnot_IsOptionSelected(form, field, at)]
    labels = (_wide_text(raw.FPDFAnnot_GetOptionLabel, form, field, at) for at in chosen)
    return ", ".join(labels) or _wide_text(raw.FPDFAnnot_GetFormFieldValue, form, field)


def _wide_text(getter: Callable[..., int], *arguments: object) -> str:
    size = getter(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    getter(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
