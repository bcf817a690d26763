"""In a PDF's columns, tables and charts, a value stays with its label."""

import re

import pytest
from reportlab.graphics import renderPDF
from reportlab.graphics.charts.barcharts import HorizontalBarChart, VerticalBarChart
from reportlab.graphics.charts.linecharts import HorizontalLineChart
from reportlab.graphics.charts.lineplots import ScatterPlot
from reportlab.graphics.charts.piecharts import Pie
from reportlab.graphics.shapes import Drawing
from reportlab.lib.styles import getSampleStyleSheet
from reportlab.lib.utils import ImageReader
from reportlab.platypus import Frame, Paragraph, Table

from tests.support.conversions import drawn, grid, power, read
from tests.support.documents import picture, sent_files

STYLE = getSampleStyleSheet()["Normal"]
STATEMENT = [("Item", "In", "Out"), ("Rent", "", "250"), ("Pay", "900", "")]
GRID = [("GRID", (0, 0), (-1, -1), 0.5, "black")]


def clause(number):
    words = "says that the tenant keeps the stairs clean and the garden tidy in every season."
    return Paragraph(f"Clause {number} {words} End {number}.", STYLE)


def place(canvas, flowables, x=20, width=560):
    Frame(x, 60, width, 480).addFromList(flowables, canvas)


@pytest.mark.parametrize("count", [2, 3])
def test_columns_are_read_one_by_one_and_their_tables_keep_empty_cells(count):
    def draw(canvas):
        for x, words in ((26, "Lease"), (280, "Draft"), (540, "7")):
            canvas.drawString(x, 570, words)
            canvas.drawString(x, 20, words)
        for column in range(count):
            story = [clause(4 * column + number) for number in range(4)]
            story.insert(column + 1, Table(STATEMENT))
            place(canvas, story, 20 + column * 560 / count, 560 / count - 10)

    text = read(drawn(draw))[0]
    numbers = [int(number) for number in re.findall(r"(?:Clause|End)\s(\d+)", text)]
    assert numbers == sorted(2 * list(range(4 * count)))
    assert text.count("Item | In | Out\nRent |  | 250\nPay | 900 |\n") == count


def test_a_table_beside_prose_is_read_apart_from_it():
    def draw(canvas):
        place(canvas, [clause(1), clause(2)], 20, 200)
        place(canvas, [Table(STATEMENT)], 300, 200)

    assert read(drawn(draw))[0].endswith("End 2.\nItem | In | Out\nRent |  | 250\nPay | 900 |")


def test_columns_that_the_file_has_line_by_line_are_parted():
    def draw(canvas):
        for y in range(500, 416, -14):
            canvas.drawString(50, y, "left is where this goes. And so")
            canvas.drawString(320, y, "right is where this goes. And so")

    starts = [line.split()[0] for line in read(drawn(draw))[0].splitlines()]
    assert starts == ["left"] * 6 + ["right"] * 6


@pytest.mark.parametrize("style", [[], GRID], ids=["plain", "ruled"])
@pytest.mark.parametrize("alignment", ["TOP", "MIDDLE", "BOTTOM"])
def test_a_wrapped_cell_stays_in_its_row(alignment, style):
    label = "Rent for the flat in the old town and for the garage behind it"
    rows = [STATEMENT[0], (Paragraph(label, STYLE), "", "250"), STATEMENT[2]]
    table = Table(rows, [110, 80, 80], style=[("VALIGN", (0, 0), (-1, -1), alignment), *style])
    assert read(drawn(lambda canvas: place(canvas, [table]))) == (
        f"Item | In | Out\n{label} |  | 250\nPay | 900 |",
        [],
    )


def test_rules_decide_a_figures_column():
    style = [*GRID, ("ALIGN", (0, 0), (-1, 0), "CENTER"), ("ALIGN", (1, 1), (-1, -1), "RIGHT")]
    table = Table(STATEMENT, [80, 300, 40], style=style)
    assert read(drawn(lambda canvas: place(canvas, [table])))[0].endswith("Pay | 900 |")


def test_a_table_that_the_file_has_column_by_column_is_read_by_rows():
    def draw(canvas):
        for x, cells in ((50, ("Item", "Saw", "Awl")), (200, ("Count", "1", "2"))):
            for down, cell in enumerate(cells):
                canvas.drawString(x, 500 - 14 * down, cell)

    assert read(drawn(draw))[0] == "Item | Count\nSaw | 1\nAwl | 2"


@pytest.mark.parametrize("rotation", [0, 90, 270])
@pytest.mark.parametrize("angle", [0, 90, 180, 270])
def test_a_turned_table_keeps_its_columns(angle, rotation):
    def draw(canvas):
        canvas.setPageRotation(rotation)
        canvas.translate(300, 300)
        canvas.rotate(angle)
        canvas.translate(-300, -300)
        grid(canvas, STATEMENT)

    assert read(drawn(draw))[0] == "Item | In | Out\nRent |  | 250\nPay | 900 |"


def chart_on(canvas, kind, data):
    chart, drawing = kind(), Drawing(400, 300)
    chart.width, chart.height, chart.data = 250, 200, data
    drawing.add(chart)
    renderPDF.draw(drawing, canvas, 100, 150)
    canvas.drawString(100, 420, "Sales")


@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (VerticalBarChart, [[5]]),
        (HorizontalBarChart, [[5, 9]]),
        (HorizontalLineChart, [[5, 5, 5]]),
        (HorizontalLineChart, [[5, 9, 6]]),
        (Pie, [1, 1, 1, 1]),
        (ScatterPlot, [[(1, 2), (3, 5)]]),
    ],
)
def test_a_page_with_a_chart_goes_as_an_image_too(ask, upstream, kind, data):
    ask("-f", drawn(lambda canvas: chart_on(canvas, kind, data)))
    assert len(sent_files(upstream.requests[0])) == 1


def test_a_page_that_is_mostly_a_chart_is_refused_by_a_model_that_takes_no_images(ask):
    name = drawn(lambda canvas: chart_on(canvas, VerticalBarChart, [[5, 9]]))
    refusal = ask("-f", name, model="deepseek:m", exits=2).stderr
    assert "page 1" in refusal
    assert "--as-text" in refusal
    assert "left out" in ask("-f", name, "--as-text", model="deepseek:m").stderr


def test_shading_frames_and_a_logo_are_not_worth_an_image(ask, upstream):
    def draw(canvas):
        canvas.drawImage(ImageReader(picture()), 20, 550, 80, 40)
        canvas.roundRect(15, 400, 570, 145, 8)
        place(canvas, [Table(STATEMENT, style=[*GRID, ("BACKGROUND", (0, 1), (-1, 1), "grey")])])

    assert "left out" not in ask("-f", drawn(draw)).stderr
    assert not sent_files(upstream.requests[0])


def signed(canvas):
    canvas.drawString(50, 300, "Signed:")
    canvas.drawImage(ImageReader(picture()), 100, 290, 90, 30)


def test_a_small_picture_in_the_text_is_sent(ask, upstream):
    assert "left out" not in ask("-f", drawn(signed)).stderr
    assert len(sent_files(upstream.requests[0])) == 1


def test_more_pages_with_pictures_than_can_be_sent_are_refused(ask, upstream):
    name = drawn(lambda canvas: [(signed(canvas), canvas.showPage()) for _ in range(101)])
    assert "100 pages as images at most" in ask("-f", name, exits=2).stderr
    assert not upstream.requests


@pytest.mark.parametrize(("raised", "text"), [("n", "2^(n) units"), ("nd", "2nd units")])
def test_raised_letters_are_marked_unless_they_are_clear(raised, text):
    assert read(drawn(lambda canvas: power(canvas, "2", raised)))[0] == text


def test_struck_out_words_are_marked():
    def draw(canvas):
        canvas.drawString(50, 500, "$500 net $400")
        canvas.line(50, 504, 97, 504)

    assert read(drawn(draw)) == ("~~$500 net~~ $400", [])


def test_a_word_after_an_empty_first_cell_keeps_its_ruled_column():
    table = Table([("Morning", "Noon", "Night"), ("", "Ann", "Bob")], style=GRID)
    assert read(drawn(lambda canvas: place(canvas, [table])))[0].endswith("\n| Ann | Bob")
