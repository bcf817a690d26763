"""What a reader would not see is never sent."""

import struct
import zipfile
from pathlib import Path

import docx
import pptx
import pytest
import xlsxwriter
from docx.enum.style import WD_STYLE_TYPE
from docx.shared import RGBColor

from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import InputReader
from tests.support.conversions import read
from tests.support.documents import write_image
from tests.support.word import paragraph, run, write_word

OFFICE = Path(__file__).parents[1] / "data" / "office"


@pytest.mark.parametrize(
    ("kind", "shown", "pictures"),
    [
        ("doc", "An offer.", 2),
        ("odt", "An offer.", 2),
        ("ods", "last", 1),
        ("ppt", "note one", 1),
        ("odp", "note one", 1),
    ],
)
def test_what_libreoffice_saves_as_hidden(kind, shown, pictures):
    path = OFFICE / f"hidden.{kind}"
    content = InputReader().read_file(path)
    assert shown in content
    assert "SECRET" not in content
    assert len(files_of(content)) == pictures


def test_word_text_that_is_hidden_in_any_way():
    document = docx.Document()
    for name, kind in (("Aside", WD_STYLE_TYPE.CHARACTER), ("Draft", WD_STYLE_TYPE.PARAGRAPH)):
        document.styles.add_style(name, kind).font.hidden = True
    document.styles.add_style("Early draft", WD_STYLE_TYPE.PARAGRAPH).base_style = document.styles[
        "Draft"
    ]
    line = document.add_paragraph("One")
    line.add_run("secret").font.hidden = True
    line.add_run("secret", style="Aside")
    line.add_run("secret").font.color.rgb = RGBColor(255, 255, 255)
    document.add_paragraph("secret", style="Early draft").add_run("Two").font.hidden = False
    document.add_table(1, 1).cell(0, 0).paragraphs[0].add_run("secret", style="Aside")
    section = document.sections[0]
    section.header.paragraphs[0].add_run("secret", style="Aside")
    section.first_page_header.paragraphs[0].text = "secret, since that option is off"
    document.save("a.docx")
    assert read("a.docx") == ("One\n\nTwo", [])


def test_tracked_changes_count_as_accepted():
    gone = "<w:del><w:r><w:delText>9</w:delText></w:r></w:del>"
    moved = f"<w:moveFrom>{run('secret')}</w:moveFrom><w:moveTo>{run(' euros')}</w:moveTo>"
    write_word("a.docx", paragraph(run("Pay "), gone, f"<w:ins>{run('7')}</w:ins>", moved))
    assert read("a.docx") == ("Pay 7 euros", [])


def test_hidden_slides_and_shapes():
    write_image("a.png", size=(400, 300))
    deck = pptx.Presentation()
    first, second = (deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(2))
    first.shapes.title.text, second.shapes.title.text = "Plan", "secret"
    group = first.shapes.add_group_shape()
    group.shapes.add_textbox(0, 0, 9, 9).text = "secret"
    group._element[0][0].set("hidden", "1")
    second._element.set("show", "0")
    second.shapes.add_picture("a.png", 0, 0)
    second.notes_slide.notes_text_frame.text = "secret"
    deck.save("a.pptx")
    assert read("a.pptx") == ("## Plan", [])


def test_hidden_cells_reach_neither_a_table_nor_a_chart_nor_a_comment():
    with xlsxwriter.Workbook("a.xlsx") as workbook:
        sheet = workbook.add_worksheet("Open")
        for at, row in enumerate([("Saw", 3, "secret"), ("secret", 777), ("Awl", 5)]):
            sheet.write_row(at, 0, row)
        sheet.set_row(1, options={"hidden": True})
        sheet.set_column(2, 2, options={"hidden": True})
        sheet.write_comment("A2", "secret")
        chart = workbook.add_chart({"type": "pie"})
        chart.add_series({"categories": "=Open!$A$1:$A$3", "values": "=Open!$B$1:$B$3"})
        sheet.insert_chart("E5", chart)
        other = workbook.add_worksheet()
        other.write(0, 0, "secret")
        other.insert_textbox("B2", "secret")
        other.very_hidden()
    text, losses = read("a.xlsx")
    assert text.count("| Saw | 3 |\n") == text.count("| Awl | 5 |") == 2
    assert "secret" not in text
    assert "777" not in text
    assert not losses


def test_a_binary_workbook():
    def record(kind, content=b""):
        return (
            (bytes([kind]) if kind < 128 else bytes([kind & 127 | 128, kind >> 7]))
            + bytes([len(content)])
            + content
        )

    def string(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    def sheet(*values):
        rows = (
            record(0, struct.pack("<IIHBBBI", at, 0, 300, 0, 0x10 * (at == 1), 0, 0))
            + record(5, struct.pack("<IId", 0, 0, value))
            for at, value in enumerate(values)
        )
        return record(129) + record(145) + b"".join(rows) + record(146) + record(130)

    def links(*pairs):
        kinds = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        each = (
            f'<Relationship Id="{name}" Type="{kinds}/{kind}" Target="{name}"/>'
            for kind, name in pairs
        )
        return f'<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">{"".join(each)}</Relationships>'

    entries = (
        record(156, struct.pack("<II", at, at + 1) + string(name) * 2)
        for at, name in enumerate(["a.bin", "b.bin"])
    )
    percent = record(47, struct.pack("<HH12x", 0, 9))
    with zipfile.ZipFile("a.xlsb", "w") as archive:
        archive.writestr("_rels/.rels", links(("officeDocument", "xl/workbook.bin")))
        own = links(("worksheet", "a.bin"), ("worksheet", "b.bin"), ("styles", "styles.bin"))
        archive.writestr("xl/_rels/workbook.bin.rels", own)
        archive.writestr("xl/workbook.bin", record(131) + b"".join(entries) + record(132))
        archive.writestr("xl/styles.bin", record(617, b"\1\0\0\0") + percent + record(618))
        archive.writestr("xl/a.bin", sheet(0.1525, 0.77))
        archive.writestr("xl/b.bin", sheet(0.77))
    text, _ = read("a.xlsb")
    assert "| 15.25% |" in text
    assert "77" not in text


def test_hidden_and_deleted_text_in_rtf():
    Path("a.rtf").write_text(
        r"{\rtf1{\stylesheet{\*\cs7\v Aside;}}One {\v secret\u233?}two \v secret\v0 three "
        r"{\cs7 secret}{\deleted secret}\v secret\plain four}"
    )
    assert read("a.rtf") == ("One two three four", [])


def test_hidden_sections_and_fields_in_opendocument():
    body = (
        '<office:forms><form:form><form:checkbox form:id="a" form:label="Yes" '
        'form:current-state="checked"/><form:hidden form:id="b" form:value="secret"/></form:form>'
        '</office:forms><text:p><draw:control draw:control="a"/></text:p>'
        '<text:section text:display="none"><text:p>secret</text:p></text:section>'
        '<text:p>secret<text:hidden-paragraph text:is-hidden="true"/></text:p>'
        '<text:p>One <text:hidden-text text:is-hidden="true">secret</text:hidden-text>two</text:p>'
    )
    names = {"office": "office", "text": "text", "form": "form", "draw": "drawing"}
    start = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = (f'xmlns:{prefix}="{start}:{name}:1.0"' for prefix, name in names.items())
    with zipfile.ZipFile("a.odt", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.text")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:text>{body}"
            "</office:text></office:body></office:document-content>",
        )
    assert read("a.odt") == ("☒ Yes\n\nOne two", [])


@pytest.mark.parametrize(
    "hidden",
    [
        "<p hidden>secret</p>",
        '<div style="DISPLAY : none !important"><b>secret</b></div>',
        '<div style="max-height:0;overflow:hidden">secret</div>',
        '<span style="font-size:1px">secret</span>',
        '<span style="opacity:0">secret</span>',
        '<p style="visibility:hidden"><b>secret</b></p>',
        '<p style="color:#FFF">secret</p>',
        '<p style="position:absolute;left:-9999px">secret</p>',
        '<style>/* a */ div .pre, a:hover {display:none}</style><div><p class="x pre">secret</div>',
        "<style>#a {display:none} p {display:block}</style><p id=a>secret</p>",
    ],
)
def test_what_a_web_page_hides(hidden):
    Path("a.html").write_text(f"{hidden}<p>Shown</p>")
    assert read("a.html") == ("Shown", [])


@pytest.mark.parametrize(
    "page",
    [
        '<div style="font-size:0"><p style="font-size:14px">Shown</p></div>',
        '<div style="background:#036"><p style="color:white">Shown</p></div>',
        "<style>@media (max-width:600px) {p {display:none}}</style><p>Shown</p>",
        '<style>p {display:none}</style><p style="display:block">Shown</p>',
        '<p style="height:0">Shown</p>',
    ],
)
def test_what_only_looks_hidden_is_kept(page):
    Path("a.html").write_text(page)
    assert read("a.html") == ("Shown", [])
