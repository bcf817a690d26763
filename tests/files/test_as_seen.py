"""Text that is raised, white or beside the slide, and what old formats keep apart from cells."""

import struct
import zipfile
from pathlib import Path

import pptx
import pytest
import xlsxwriter
from pptx.dml.color import RGBColor
from pptx.enum.dml import MSO_THEME_COLOR
from pptx.enum.shapes import MSO_SHAPE
from pptx.util import Inches

from relaycli.core.errors import UsageError
from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import InputReader
from tests.support.conversions import read
from tests.support.documents import write_image
from tests.support.upstream import Reply

OFFICE = Path(__file__).parents[1] / "data" / "office"


def white_text(slide, text, top):
    box = slide.shapes.add_textbox(Inches(1), Inches(top), Inches(2), Inches(0.5))
    box.text = text
    colour = box.text_frame.paragraphs[0].runs[0].font.color
    colour.rgb = RGBColor(255, 255, 255)
    return colour


def test_what_a_slide_does_not_show():
    write_image("a.png", size=(400, 300))
    deck = pptx.Presentation()
    plain, dark = (deck.slides.add_slide(deck.slide_layouts[6]) for _ in range(2))
    white_text(plain, "secret", 0)
    white_text(plain, "secret", 1).theme_color = MSO_THEME_COLOR.BACKGROUND_1
    plain.shapes.add_shape(MSO_SHAPE.RECTANGLE, 0, Inches(3), Inches(5), Inches(1))
    white_text(plain, "On a band", 3)
    plain.shapes.add_textbox(Inches(-3), 0, Inches(2), Inches(1)).text = "secret"
    plain.shapes.add_textbox(Inches(9), 0, Inches(2), Inches(1)).text = "Half on"
    picture = plain.shapes.add_picture("a.png", 0, Inches(5), Inches(1))
    picture.element.nvPicPr.cNvPr.set("descr", "secret")
    dark.background.fill.solid()
    dark.background.fill.fore_color.rgb = RGBColor(0, 0, 80)
    white_text(dark, "On blue", 1)
    deck.save("a.pptx")
    text, _ = read("a.pptx")
    assert "secret" not in text
    assert all(shown in text for shown in ("On a band", "Half on", "On blue"))


@pytest.mark.parametrize("kind", ["ppt", "odp"])
def test_slides_that_libreoffice_saved(kind):
    text, _ = read(OFFICE / f"beside.{kind}")
    assert "SECRET" not in text
    assert "Half on" in text
    assert "[Comment by Ana: Too dear]" in text


def test_white_cells_are_sent_only_where_they_show():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet, white = book.add_worksheet(), book.add_format({"font_color": "white"})
        sheet.write("A1", "Filled", book.add_format({"font_color": "white", "bg_color": "navy"}))
        sheet.write_row("B1", ["secret", 4711], white)
        sheet.write("A2", "Flagged", white)
        red = book.add_format({"bg_color": "red"})
        sheet.conditional_format("A2", {"type": "no_blanks", "format": red})
        sheet.add_table("A4:A5", {"columns": [{"header": "Banded", "header_format": white}]})
    text, _ = read("a.xlsx")
    assert "secret" not in text
    assert "4711" not in text
    assert all(shown in text for shown in ("Filled", "Flagged", "Banded"))


def test_a_style_raises_and_lowers_text():
    Path("a.html").write_text(
        "<!doctype html><html><style>.up {vertical-align: super}</style>"
        '<p>10<span class="up">6</span> H<span style="vertical-align:sub">2</span>O '
        'm<sup><span class="up">3</span></sup></p></html>'
    )
    assert read("a.html") == ("10⁶ H₂O m³", [])


def record(kind, body):
    return bytes([kind, len(body)]) + body


def xlsb_with_a_power():
    """Turn "saw" into 10⁶, with a font that is added after the others."""
    with zipfile.ZipFile(OFFICE / "stock.xlsb") as usual, zipfile.ZipFile("a.xlsb", "w") as own:
        parts = {name: usual.read(name) for name in usual.namelist()}
        styles = parts["xl/styles.bin"]
        start, end = styles.index(b"\xe3\x04\x04"), styles.index(b"\xe4\x04\x00")
        (count,) = struct.unpack_from("<I", styles, start + 3)
        font = record(43, struct.pack("<4H17x", 220, 0, 400, 1))
        parts["xl/styles.bin"] = styles[:end] + font + styles[end:]
        plain = record(19, struct.pack("<BI", 0, 3) + "saw".encode("utf-16-le"))
        rich = struct.pack("<BI6sIHH", 1, 3, "106".encode("utf-16-le"), 1, 2, count)
        parts["xl/sharedStrings.bin"] = parts["xl/sharedStrings.bin"].replace(
            plain, record(19, rich)
        )
        for name, content in parts.items():
            own.writestr(name, content)
    return "a.xlsb"


def test_superscripts_in_an_xlsb(ask, upstream):
    assert "| 10⁶ | 2 |" in read(xlsb_with_a_power())[0]
    upstream.script(lambda _: Reply("ok"))
    ask("--each", "a.xlsb", "--sheet", "Stock", "--map", "input=item", "-j", 1)
    assert upstream.requests[0].prompt == "10⁶"


def test_superscripts_and_pictures_in_an_xls(ask, upstream):
    content = InputReader().read_file(OFFICE / "scripts.xls")
    assert "| 106 |\n| 10⁶ |\n| H₂O |" in content
    assert f"| {'Ω' * 5000} m² |" in content  # It spans two records.
    assert len(files_of(content)) == 1
    upstream.script(lambda _: Reply("ok"))
    ask("--each", OFFICE / "scripts.xls", "-j", 1)
    assert [each.prompt for each in upstream.requests] == ["106", "10⁶", "H₂O", f"{'Ω' * 5000} m²"]


def test_an_xls_with_more_than_cells_is_read_only_as_text():
    with pytest.raises(UsageError, match=r"charts, comments and text boxes.*Save it as \.xlsx"):
        InputReader().read_file(OFFICE / "hidden.xls")
    text, losses = read(OFFICE / "hidden.xls")
    assert "last" in text
    assert "SECRET" not in text
    assert any("charts" in loss for loss in losses)
