"""What a reader sees on a PDF's page reaches the model."""

import pytest
from reportlab.lib.utils import ImageReader

from tests.support.conversions import boxes, drawn, grid, power, read
from tests.support.documents import picture, sent_files


@pytest.mark.parametrize("is_form", [True, False])
def test_a_pdfs_tick_stands_with_its_label(is_form):
    name = drawn(lambda canvas: boxes(canvas, (False, True), is_form=is_form))
    assert read(name)[0].replace("|", "").split() == ["☐", "Yes", "☒", "No"]


def test_a_pdfs_values_stand_with_their_labels():
    def draw(canvas):
        for y, label, value in ((500, "Buyer:", ""), (470, "Seller:", "Acme")):
            canvas.drawString(50, y, label)
            canvas.acroForm.textfield(name=label, x=120, y=y - 5, height=20, value=value)
        canvas.freeTextAnnotation("Paid in cash", "/Helv 12 Tf", Rect=(50, 400, 200, 420))

    assert read(drawn(draw))[0].replace(" | ", " ").split("\n") == [
        "Buyer: ____",
        "Seller: Acme",
        "Paid in cash",
    ]


def test_a_statement_keeps_its_columns():
    rows = [("Item", "Paid in", "Paid out", "Balance"), ("Rent", "", "250.00", "750.00")]
    assert read(drawn(lambda canvas: grid(canvas, rows)))[0].endswith("Rent |  | 250.00 | 750.00")


@pytest.mark.parametrize(
    "row", [("Council tax", "", "250.00"), ("Rent", "", "EUR 250.00"), ("Ann", "", "Early")]
)
def test_any_value_after_an_empty_cell_keeps_its_column(row):
    rows = [("Item", "In", "Out"), row]
    assert read(drawn(lambda canvas: grid(canvas, rows)))[0].endswith(" | ".join(row))


def test_a_figure_at_the_right_of_its_cell_stays_under_its_own_heading():
    def draw(canvas):
        for x, heading in ((50, "Item"), (150, "In"), (250, "Out"), (350, "Balance")):
            canvas.drawString(x, 500, heading)
        canvas.drawString(
            50, 480, "March, for the current account of the firm and its two branches"
        )
        canvas.drawString(50, 460, "Fee")
        canvas.drawRightString(240, 460, "25.00")
        canvas.drawRightString(440, 460, "75.00")

    assert read(drawn(draw))[0].endswith("Fee | 25.00 |  | 75.00")


def test_a_note_leaves_two_columns_of_prose_apart():
    def draw(canvas):
        for x, side in ((20, "Left"), (310, "Right")):
            for y in (500, 486):
                canvas.drawString(x, y, f"{side} is where this long sentence goes on and on")
        canvas.textAnnotation("Check", Rect=(20, 300, 40, 320))

    starts = [line.split()[0] for line in read(drawn(draw))[0].splitlines()]
    assert starts == ["Left", "Left", "Right", "Right", "[Note:"]


@pytest.mark.parametrize(
    "mark",
    [
        lambda canvas: canvas.line(20, 504, 300, 504),
        lambda canvas: [canvas.rect(50 + 2 * size, 100, 30, size) for size in (20, 40, 60)],
        lambda canvas: [canvas.circle(30, 504, radius) for radius in (2, 6)],
    ],
    ids=["line", "chart", "icon"],
)
def test_what_is_drawn_on_a_pdf_is_named(mark):
    name = drawn(lambda canvas: (canvas.drawString(50, 500, "$500 $400"), mark(canvas)))
    assert read(name) == ("$500 $400", ["what is drawn or highlighted on the PDF is left out"])


def test_a_full_table_with_a_sum_keeps_its_text():
    rows = [("Item", "Count", "Price"), ("Saw", "12", "9.50"), ("Total", "", "19.00")]
    assert (
        read(drawn(lambda canvas: grid(canvas, rows)))[0]
        == "Item Count Price\nSaw 12 9.50\nTotal 19.00"
    )


@pytest.mark.parametrize(("height", "stamp"), [(600, "Scanned by the post room. " * 6), (200, "1")])
def test_a_scan_with_a_stamp_goes_as_an_image_or_fails(ask, upstream, height, stamp):
    def draw(canvas):
        canvas.drawImage(ImageReader(picture("RECEIPT")), 0, 600 - height, 600, height)
        canvas.setFontSize(6)
        canvas.drawString(10, 10, stamp)

    ask("-f", drawn(draw))
    assert len(sent_files(upstream.requests[0])) == 1
    ask("-f", "a.pdf", "--as-text", exits=2)
    ask("-f", "a.pdf", model="deepseek:m", exits=2)


def test_a_page_with_a_large_picture_goes_as_both(ask, upstream):
    def draw(canvas):
        canvas.drawImage(ImageReader(picture("CHART")), 0, 0, 300, 300)
        grid(canvas, [("Sales rose in each of the four quarters of the year.",)] * 5)

    ask("-f", drawn(draw))
    assert "Sales rose" in str(upstream.requests[0].body)
    assert len(sent_files(upstream.requests[0])) == 1
    assert "pictures are left out" in ask("-f", "a.pdf", model="deepseek:m").stderr


def test_a_raised_expression_stays_with_its_base():
    assert read(drawn(lambda canvas: power(canvas, "x", "n+1")))[0] == "x^(n+1) units"


def test_a_split_does_not_cut_a_picture_from_its_page(ask, upstream):
    def draw(canvas):
        canvas.drawImage(ImageReader(picture("CHART")), 0, 0, 200, 200)
        lines = [(f"Sales rose again in quarter {n} of the long series.",) for n in range(18)]
        grid(canvas, lines, top=580)

    ask("-f", drawn(draw), "--split", 100)
    assert sum(len(sent_files(request)) for request in upstream.requests) == 1
