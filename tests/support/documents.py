"""Images and documents as Pillow, ReportLab and python-docx write them, and finding them again."""

import base64
import io
import json
import re
from pathlib import Path

from PIL import Image, ImageChops, ImageDraw


def picture(text="HELLO", size=(512, 512), colour="white"):
    image = Image.new("RGB", size, colour)
    middle = size[0] / 2, size[1] / 2
    ImageDraw.Draw(image).text(middle, text, "black", anchor="mm", font_size=min(size) // 4)
    return image


def write_image(name, text="HELLO", size=(512, 512), **options):
    picture(text, size).save(name, **options)
    return Path(name).read_bytes()


def write_pdf(name, *pages, **options):
    """Each page is a text, or an image that fills it as a scan does."""
    from reportlab.lib.utils import ImageReader
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(str(name), (600, 600), invariant=True, **options)
    for page in pages:
        if isinstance(page, str):
            canvas.drawString(72, 500, page)
        else:
            canvas.drawImage(ImageReader(page), 0, 0, 600, 600)
        canvas.showPage()
    canvas.save()
    return Path(name).read_bytes()


def write_docx(name, heading="Invoice 7"):
    import docx

    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Acme_Ltd"
    document.add_heading(heading)
    table = document.add_table(3, 3)
    rows = [("Group", "Item", "Price"), ("Tools", "Saw | 2 * 3", "9.50"), ("", "Awl", "2.00")]
    for row, texts in zip(table.rows, rows, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    document.save(name)


def sent_files(request):
    """The bytes of each image and PDF in a request's body, whatever its format."""
    found = re.findall(r'(?:;base64,|"data": ")([\w+/=-]{40,})', json.dumps(request.body))
    return [base64.urlsafe_b64decode(each) for each in found]


def opened(data):
    return Image.open(io.BytesIO(data))


def number_in(data):
    """Read a PDF's text, or the digits in an image by the likeness of each to a drawn one."""
    if data.startswith(b"%PDF"):
        import pypdfium2

        with pypdfium2.PdfDocument(data) as document:
            return document[0].get_textpage().get_text_range()
    samples = {digit: glyphs(picture(digit))[0] for digit in "0123456789"}
    return "".join(
        min(samples, key=lambda digit: sum(ImageChops.difference(glyph, samples[digit]).tobytes()))
        for glyph in glyphs(opened(data))
    )


def glyphs(image):
    ink = image.convert("L").point(lambda level: 255 * (level < 128))
    runs = re.finditer(b"\1+", bytes(ink.getprojection()[0]))
    columns = (ink.crop((run.start(), 0, run.end(), ink.height)) for run in runs)
    return [column.crop(column.getbbox()).resize((16, 24)) for column in columns]
