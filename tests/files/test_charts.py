"""Every value of a chart keeps all of its labels."""

from datetime import date

import docx
import openpyxl
import pptx
import pytest
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from openpyxl.chart import BarChart, Reference
from pptx.chart.data import BubbleChartData, CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.oxml import parse_xml

from tests.support.conversions import read

DRAWING = "http://schemas.openxmlformats.org/drawingml/2006"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SMART_ART = (
    f'<d:dataModel xmlns:d="{DRAWING}/diagram" xmlns:a="{DRAWING}/main"><d:ptLst>'
    '<d:pt modelId="2"><d:t><a:p><a:r><a:t>Clerk</a:t></a:r></a:p></d:t></d:pt>'
    '<d:pt modelId="1"><d:t><a:p><a:r><a:t>Chief</a:t></a:r></a:p></d:t></d:pt>'
    '</d:ptLst><d:cxnLst><d:cxn srcId="1" destId="2"/></d:cxnLst></d:dataModel>'
)
WATERFALL = (
    '<chartSpace xmlns="http://schemas.microsoft.com/office/drawing/2014/chartex"><chartData>'
    '<data id="0"><strDim type="cat"><lvl><pt idx="0">Start</pt><pt idx="1">Costs</pt></lvl>'
    '</strDim><numDim type="val"><lvl formatCode="0%"><pt idx="1">-0.125</pt></lvl></numDim>'
    '</data></chartData><chart><plotArea><plotAreaRegion><series layoutId="waterfall">'
    '<tx><txData><v>Margin</v></txData></tx><dataId val="0"/></series></plotAreaRegion>'
    "</plotArea></chart></chartSpace>"
)


def lines_of(name):
    text, losses = read(name)
    assert not losses
    return [line for line in text.split("\n") if line and "---" not in line]


def on_a_slide(kind, data, change=lambda chart: None):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    change(slide.shapes.add_chart(kind, 0, 0, 9**7, 9**7, data).chart)
    deck.save("a.pptx")
    return lines_of("a.pptx")


@pytest.mark.parametrize("kind", ["BAR_CLUSTERED", "LINE", "AREA", "RADAR", "DOUGHNUT"])
def test_a_gap_or_a_short_series_moves_no_value(kind):
    data = CategoryChartData()
    data.categories = ["Jan", "Feb", "Mar"]
    data.add_series("In", [4, None, 6])
    data.add_series("Out", [0.125], "0%")
    assert on_a_slide(XL_CHART_TYPE[kind], data) == [
        *("|  | In | Out |", "| Jan | 4 | 12.5% |", "| Feb |  |  |", "| Mar | 6 |  |")
    ]


def test_levels_of_categories_and_titles():
    data = CategoryChartData()
    for year in ("2030", "2031"):
        group = data.add_category(year)
        group.add_sub_category("H1")
        group.add_sub_category("H2")
    data.add_series("Sold", [1, 2, 3, 4])

    def add_titles(chart):
        chart.chart_title.text_frame.text = "Saws"
        chart.category_axis.axis_title.text_frame.text = "Half"
        chart.value_axis.axis_title.text_frame.text = "thousands"

    lines = on_a_slide(XL_CHART_TYPE.LINE, data, add_titles)
    assert lines[:2] == ["**Saws**", "| Half | Sold (thousands) |"]
    assert lines[3:5] == ["| 2030 / H2 | 2 |", "| 2031 / H1 | 3 |"]


def test_dates_as_categories():
    data = CategoryChartData()
    data.categories = [date(2031, 5, 6)]
    data.add_series("Sold", [8])
    assert on_a_slide(XL_CHART_TYPE.LINE, data)[1] == "| 2031-05-06 | 8 |"


def test_each_series_of_bubbles_has_its_own_x():
    data = BubbleChartData()
    data.add_series("North").add_data_point(1, 2, 3)
    data.add_series("South").add_data_point(4, 5, 6)
    assert on_a_slide(XL_CHART_TYPE.BUBBLE, data) == [
        *("| X | North | North (bubble size) |", "| 1 | 2 | 3 |"),
        *("| X | South | South (bubble size) |", "| 4 | 5 | 6 |"),
    ]


def test_a_workbooks_chart_that_caches_nothing():
    workbook, chart = openpyxl.Workbook(), BarChart()
    data = workbook.create_sheet("It's data")
    for row in (("", "Sold"), ("Jan", 4), ("Feb", 6)):
        data.append(row)
    data.sheet_state = "hidden"
    chart.add_data(Reference(data, 2, 1, 2, 3), titles_from_data=True)
    chart.set_categories(Reference(data, 1, 2, 1, 3))
    workbook.active.add_chart(chart)
    workbook.save("a.xlsx")
    assert lines_of("a.xlsx") == ["|  | Sold |", "| Jan | 4 |", "| Feb | 6 |"]


@pytest.mark.parametrize(
    ("content", "element", "lines"),
    [
        (WATERFALL, 'chart r:id="{}"', ["|  | Margin |", "| Start |  |", "| Costs | -12.5% |"]),
        (SMART_ART, 'relIds r:dm="{}"', ["- Chief", "  - Clerk"]),
    ],
)
def test_newer_charts_and_smartart_in_word(content, element, lines):
    document = docx.Document()
    part = Part(PackURI("/word/drawn.xml"), "text/xml", content.encode(), document.part.package)
    link = document.part.relate_to(part, f"{LINKS}/chart")
    run = document.add_paragraph().add_run()._r
    drawing = run.makeelement(run.tag.removesuffix("r") + "drawing")
    drawing.append(
        parse_xml(f'<{element.format(link)} xmlns="{DRAWING}/chart" xmlns:r="{LINKS}"/>')
    )
    run.append(drawing)
    document.save("a.docx")
    assert lines_of("a.docx") == lines


def test_smartart_on_a_slide():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    name = pptx.opc.packuri.PackURI("/ppt/diagrams/data1.xml")
    part = pptx.opc.package.Part(name, "text/xml", slide.part.package, SMART_ART.encode())
    link = slide.part.relate_to(part, f"{LINKS}/diagramData")
    frame = slide.shapes.add_table(1, 1, 0, 0, 9, 9)._element.graphic[0]
    frame.set("uri", f"{DRAWING}/diagram")
    frame[:] = [parse_xml(f'<relIds xmlns="{DRAWING}/diagram" xmlns:r="{LINKS}" r:dm="{link}"/>')]
    deck.save("a.pptx")
    assert lines_of("a.pptx") == ["- Chief", "  - Clerk"]
