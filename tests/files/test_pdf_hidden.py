"""What a reader would not see on a PDF's page is not sent, and what they would see is."""

from pathlib import Path

import pytest
from reportlab.lib.utils import ImageReader

from relaycli.files.documents.pdf.document import only_pages
from tests.support.conversions import drawn, read, second_page, shown, stream, written
from tests.support.documents import picture

OPEN, SECRET = shown(50, 500, "Offer"), shown(50, 300, "Floor 9,000")
BOX = "45 295 200 16 re f "
LAYER = "<</Type/OCG/Name(Draft)>>"
FORM = "/Subtype/Form/BBox[0 0 600 600]/Resources 7 0 R"
RESOURCES = (
    "/ExtGState<</Clear<</ca 0>>/Half<</ca .4>>/Marker<</BM/Multiply>>>>"
    "/Properties<</L 10 0 R>>/XObject<</Layered 11 0 R/Plain 12 0 R>>"
)


def page_with(content, *, layer="OFF", page=""):
    objects = LAYER, stream(SECRET, f"{FORM}/OC 10 0 R"), stream(SECRET, FORM)
    catalog = f"/OCProperties<</OCGs[10 0 R]/D<</{layer}[10 0 R]>>>>"
    return written(OPEN + content, *objects, resources=RESOURCES, catalog=catalog, page=page)


@pytest.mark.parametrize("rotation", [0, 90])
@pytest.mark.parametrize(
    "content",
    [
        f"3 Tr {SECRET}",
        f"1 g {SECRET}",
        f"/Clear gs {SECRET}",
        "/Clear gs /Plain Do",
        shown(50, 300, "Floor 9,000", size=0.2),
        shown(700, 300, "Floor 9,000"),
        f"0 0 9 9 re W n {SECRET}",
        f"/OC /L BDC {SECRET} EMC",
        "/OC /L BDC /Plain Do EMC",
        "/Layered Do",
        SECRET + BOX,
        SECRET + SECRET + BOX,
        f"/Plain Do 1 g {BOX}",
        BOX + SECRET,
        f"{SECRET} 16 w 45 303 m 245 303 l S",
        f"{SECRET} 200 0 0 16 45 295 cm BI /W 1 /H 1 /BPC 8 /CS /G /F /AHx ID 00> EI",
    ],
)
def test_hidden_text_is_not_sent(content, rotation):
    assert second_page(page_with(content, page=f"/Rotate {rotation}")) == "Offer"


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
@pytest.mark.parametrize(
    "content",
    [
        f"{BOX} 1 g {SECRET}",
        f".92 g {SECRET}",
        f"{SECRET} /Half gs {BOX}",
        f"{SECRET} /Marker gs 1 1 0 rg {BOX}",
        f"1 g 2 Tr {SECRET}",
        f"/OC /L BDC {SECRET} EMC",
        "/Layered Do",
        f"q 3 Tr {SECRET} Q {SECRET}",
        f"{shown(50, 300, 'Floor 7,500')} 1 g {BOX} 0 g {SECRET}",
        f"{BOX} 1 g {shown(50, 300, 'Floor 9,000', size=3)}",
    ],
)
def test_visible_text_is_kept(content, rotation):
    name = page_with(content, layer="ON", page=f"/Rotate {rotation}/CropBox[20 30 580 590]")
    assert second_page(name).split() == ["Offer", "Floor", "9,000"]


def test_only_the_covered_part_of_a_line_is_left_out():
    line = shown(50, 300, "Card 4000111122223333 is valid")
    assert second_page(page_with(f"{line} 73.5 295 67 16 re f")) == "Offer\nCard 3333 is valid"


def test_text_outside_the_crop_box_is_not_sent():
    assert second_page(page_with(SECRET, page="/CropBox[0 400 600 600]")) == "Offer"


@pytest.mark.parametrize("entry", ["/F 2", "/F 32", "/CA 0"])
def test_a_hidden_annotation_is_not_sent(entry):
    note = f"/Annots[<</Subtype/FreeText/Rect[0 0 600 600]/Contents(Floor){entry}>>]"
    assert second_page(page_with("", page=note)) == "Offer"


def test_an_annotation_can_cover_text():
    square = "/Annots[<</Subtype/Square/Rect[40 290 250 320]/IC[0 0 0]/C[0 0 0]>>]"
    assert second_page(page_with(SECRET, page=square)) == "Offer"


def test_a_hidden_layer_stays_hidden_in_a_part_of_the_file():
    data = Path(page_with(f"/OC /L BDC {SECRET} EMC")).read_bytes()
    Path("part.pdf").write_bytes(only_pages(data, [1]))
    assert read("part.pdf")[0] == "Offer"
    assert only_pages(data, [1]) == Path("part.pdf").read_bytes()


@pytest.mark.parametrize("is_beneath", [False, True])
def test_a_scan_keeps_its_ocr_layer_except_where_it_is_blacked_out(is_beneath):
    lines = [f"Line {number} of the receipt, as it was recognised" for number in range(20)]

    def draw(canvas):
        text = canvas.beginText(50, 500)
        text.setTextRenderMode(0 if is_beneath else 3)
        text.textLines([*lines, "Floor 9,000"])
        steps = [
            lambda: canvas.drawImage(ImageReader(picture()), 0, 0, 600, 600),
            lambda: canvas.drawText(text),
        ]
        for step in reversed(steps) if is_beneath else steps:
            step()
        canvas.rect(45, 208, 200, 14, fill=1)

    assert read(drawn(draw))[0].strip().splitlines() == lines


def test_a_page_that_shows_nothing_is_no_scan():
    assert read(written(f"1 g {BOX} {SECRET}")) == ("[Page 1]\nCover", [])
