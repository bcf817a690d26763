"""Probes of whether an image or a PDF reaches the model: each shows a fresh number."""

import ctypes
import io
import re
import secrets
from collections.abc import Callable

from relaycli.conformance.defects import FILE_DROPPED
from relaycli.conformance.findings import Finding, quoted
from relaycli.conformance.trial import Trial, growth
from relaycli.core.errors import ModelInvocationError, UnsendableFileError
from relaycli.core.file_part import FilePart
from relaycli.core.media import FileKind
from relaycli.core.types import ModelMessage

_QUESTION = "What number is written here? Reply with that alone."
# Any image takes more tokens than this, and the placeholder for a dropped one takes fewer.
_FEWEST_IMAGE_TOKENS = 30
_REJECTIONS = (400, 404, 415, 422, 500, 501)  # llama.cpp's is a 500.


async def image(trial: Trial) -> Finding:
    """Check that the model reads a number from a PNG."""
    return await _probe(trial, "image", _png, _FEWEST_IMAGE_TOKENS)


async def pdf(trial: Trial) -> Finding:
    """Check that the model reads a number from a PDF, which relay does not convert here."""
    return await _probe(trial, "pdf", _pdf, 1)


async def _probe(
    trial: Trial, kind: FileKind, draw: Callable[[str], bytes], fewest_tokens: int
) -> Finding:
    accepted = await trial.accepted_files()
    if kind not in accepted:
        return Finding("unsupported", f"it declares no {kind} input")
    others = [each for each in accepted if each != kind]
    number = str(1000 + secrets.randbelow(9000))
    try:
        reply = await trial.ask(
            [ModelMessage.from_user(_QUESTION, [FilePart.from_bytes(draw(number))])]
        )
    except ModelInvocationError as error:
        # One provider has models that see, and others that do not.
        is_rejection = isinstance(error, UnsendableFileError) or error.status in _REJECTIONS
        if trial.claims_files or not is_rejection:
            raise
        return Finding("unsupported", f"it refuses the file: {error}").suggesting(accepts=others)
    said = quoted(reply.output_text)
    if re.search(rf"(?<![A-Za-z0-9+/]){number}(?![A-Za-z0-9+/])", reply.output_text):  # Not base64.
        return Finding("pass", f"read {said}")
    added = growth(await trial.ask(_QUESTION), reply)
    if added and max(added) < fewest_tokens:
        evidence = f"the {kind} added {max(added)} tokens, so it was dropped"
        return FILE_DROPPED.found(evidence, subject=kind).suggesting(accepts=others)
    return Finding("inconclusive", f"showed {number}, got {said}")


def _png(number: str) -> bytes:
    from PIL import Image, ImageDraw

    picture = Image.new("RGB", (512, 512), "white")
    ImageDraw.Draw(picture).text((256, 256), number, "black", anchor="mm", font_size=140)
    output = io.BytesIO()
    picture.save(output, "PNG")
    return output.getvalue()


def _pdf(number: str) -> bytes:
    from pypdfium2 import PdfDocument, raw

    with PdfDocument.new() as document:
        page = document.new_page(400, 200)
        text = raw.FPDFPageObj_NewTextObj(document, b"Helvetica", 100)
        raw.FPDFText_SetText(text, (ctypes.c_ushort * (len(number) + 1))(*number.encode()))
        raw.FPDFPageObj_Transform(text, 1, 0, 0, 1, 80, 60)
        raw.FPDFPage_InsertObject(page, text)
        page.gen_content()
        output = io.BytesIO()
        document.save(output)
    return output.getvalue()
