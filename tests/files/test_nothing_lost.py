"""What a reader sees reaches the model."""

import random
import re
from datetime import date
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pillow_heif
import pptx
import pytest
import xlsxwriter
from docx.enum.text import WD_COLOR_INDEX
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.styles import Font
from PIL import Image, ImageDraw

from relaycli import UsageError
from relaycli.files.documents.reading import InputReader
from relaycli.files.tables.columns import Columns
from relaycli.files.tables.reader import read_rows
from tests.support import word
from tests.support.conversions import boxes, drawn, grid, power, read
from tests.support.documents import opened, picture, sent_files
from tests.support.word import paragraph, run, write_word

OFFICE = Path(__file__).parents[1] / "data" / "office"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ([word.checkbox(True), run(" I do "), word.checkbox(False), run(" Not")], "☒ I do ☐ Not"),
        (
            [word.old_checkbox(False), run(" I do "), word.old_checkbox(True), run(" Not")],
            "☐ I do ☒ Not",
        ),
        ([run("\uf0fe", '<w:rFonts w:ascii="Wingdings"/>'), run(" I do")], "☑ I do"),
        ([run("5 "), run("m", '<w:rFonts w:ascii="Symbol"/>'), run("g")], "5 μg"),
        ([run("10"), run("6", '<w:position w:val="8"/>')], "10⁶"),
        ([run("Size: "), word.drop_down(1, "Small", "Large")], "Size: Large"),
        ([run("Sum: "), word.field("31.50")], "Sum: 31.50"),
        ([word.fraction("a", "b")], r"$\frac{a}{b}$"),
        ([run("10"), word.raised("6"), run(" and $100"), word.raised("1")], "10⁶ and $100¹"),
        ([run("2"), word.raised("n"), run(" on the 1"), word.raised("st")], "2^(n) on the 1st"),
        ([run("Void", "<w:dstrike/>")], "~~Void~~"),
        (
            [
                f"<w:r><w:pict><v:oval><w:txbxContent>{paragraph(run('Paid'))}</w:txbxContent></v:oval></w:pict></w:r>"
            ],
            "Paid",
        ),
    ],
)
def test_word_as_a_reader_sees_it(content, text):
    write_word("a.docx", paragraph(*content))
    assert read("a.docx") == (text, [])


def test_clauses_keep_their_numbers():
    levels = [0, None, 0, None, 0, 1, 2, 2, 1]
    write_word("a.docx", *(paragraph(run("Text"), level=level) for level in levels))
    labels = [
        line.strip(" *+-").removesuffix("Text") for line in read("a.docx")[0].split("\n") if line
    ]
    assert labels == ["1. ", "", "2. ", "", "3. ", "3.1 ", "(i) ", "(ii) ", "3.2 "]


def test_a_list_that_markdown_counts_rightly_keeps_its_text():
    write_word("a.docx", paragraph(run("Wash", "<w:b/>"), level=0), paragraph(run("Dry"), level=0))
    assert read("a.docx") == ("1. **Wash**\n2. Dry", [])


def test_words_comments_and_highlighting():
    document = docx.Document()
    pay = document.add_paragraph().add_run("Pay")
    pay.font.highlight_color = WD_COLOR_INDEX.YELLOW
    document.add_comment(pay, text="Do not", author="Ann")
    document.save("comment.docx")
    assert read("comment.docx") == ("==Pay== [Comment by Ann: Do not]", [])


@pytest.mark.parametrize(
    "block",
    [paragraph(run("Pay"), f"<w:notYetInvented>{run('more')}</w:notYetInvented>"), "<w:altChunk/>"],
)
def test_a_word_file_whose_text_cannot_all_be_read_is_refused(block):
    write_word("a.docx", block)
    with pytest.raises(UsageError, match="a.docx.*Save it as PDF"):
        read("a.docx")


def test_a_table_in_a_table_keeps_its_rows_and_columns():
    inner = word.table(("Net", "Tax"), ("", "4"))
    cells = f"<w:tc>{paragraph(run('May'))}</w:tc><w:tc>{inner}{paragraph()}</w:tc>"
    write_word("a.docx", f"<w:tbl><w:tr>{cells}</w:tr></w:tbl>")
    assert "| May | Net / Tax<br> / 4 |" in read("a.docx")[0]


def test_a_workbook_gives_whole_values_with_their_units():
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    cells = [(0.1525, "0%"), (9, '"€"0.00'), (-1234.567, "#,##0 [$kr]"), (1.236, "0.00")]
    cells += [(date(9999, 12, 31), "dd/mm/yyyy"), (1234567890123456, "0"), ("Void", "@")]
    for row, (value, number_format) in enumerate(cells, 1):
        sheet.cell(row, 2, value).number_format = number_format
    sheet["A1"], sheet["B7"].font = "Tools", Font(strike=True)
    sheet.merge_cells("A1:A2")
    sheet["B4"].comment = Comment("Rounded", "Ann")
    sheet.oddFooter.center.text = "R&&D only"
    workbook.save("a.xlsx")
    text, losses = read("a.xlsx")
    assert [line for line in text.split("\n") if re.search(r"\w", line)] == [
        *("| Tools | 15.25% |", "| Tools | €9.00 |", "|  | -1,234.567 kr |"),
        *("|  | 1.24 [Comment: Rounded] |", "|  | 9999-12-31 |", "|  | 1234567890123456 |"),
        *("|  | ~~Void~~ |", "R&D only"),
    ]
    assert not losses


def test_formulas_that_were_never_calculated_are_refused():
    workbook = openpyxl.Workbook()
    workbook.active.append([1, "=A1+1"])
    workbook.save("none.xlsx")
    with xlsxwriter.Workbook("zeros.xlsx") as zeros, xlsxwriter.Workbook("given.xlsx") as given:
        zeros.add_worksheet().write_row(0, 0, [1, "=A1+1"])
        given.add_worksheet().write_formula(0, 0, "=1+1", None, 2)
    for name in ("none.xlsx", "zeros.xlsx"):
        with pytest.raises(UsageError, match="results were never saved"):
            read(name)
    assert "| 2 |" in read("given.xlsx")[0]


def test_a_form_in_rtf():
    def field(kind, settings):
        return rf"{{\field{{\*\fldinst {kind} {{\*\formfield{{{settings}}}}}}}{{\fldrslt}}}}"

    ticked = field("FORMCHECKBOX", r"\fftype1\ffres1")
    clear = field("FORMCHECKBOX", r"\fftype1\ffres25\ffdefres0")
    size = field("FORMDROPDOWN", r"\fftype2\ffres1{\*\ffl Small}{\*\ffl Large}")
    Path("a.rtf").write_text(rf"{{\rtf1 {ticked} Yes {clear} No, {size}, H\sub 2\nosupersub O}}")
    assert read("a.rtf") == ("☒ Yes ☐ No, Large, H₂O", [])


def test_a_number_that_is_negative_by_its_colour_keeps_its_sign():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Sum"])
    workbook.active.cell(2, 1, -5).number_format = "#,##0.00;[Red]#,##0.00"
    workbook.save("a.xlsx")
    rows = read_rows(Path("a.xlsx"), Columns(["Sum"], ["Sum"]), InputReader(), as_shown=True)
    assert "-5.00" in str(list(rows))
    assert "| -5.00 |" in read("a.xlsx")[0]


def test_a_message_in_logically_ordered_hebrew_is_read():
    header = b"Content-Type: text/plain; charset=iso-8859-8-i\n\n"
    Path("a.eml").write_bytes(header + "שלום".encode("iso-8859-8"))
    assert read("a.eml") == ("שלום", [])


def test_a_message_whose_page_is_only_a_picture_gives_its_plain_text():
    message = EmailMessage()
    message.set_content("Pay 9 €", cte="base64")
    message.add_alternative('<img src="cid:a" alt="">', subtype="html")
    Path("a.eml").write_bytes(bytes(message))
    assert read("a.eml")[0] == "Pay 9 €"


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("letter.odt", ["Up to 10⁶", "Acme Ltd", "Check this"]),
        ("letter.rtf", ["| Rent |  | 250.00 |", "⁶", "Acme Ltd", "Check this"]),
        ("letter.doc", ["2. Clause two", "Up to 10⁶", "Acme Ltd", "Check this"]),
        ("letter.epub", ["Up to 10⁶"]),
        ("prices.xls", ["| Saw | 15% | €9.00 | 00042 |"]),
        ("prices.ods", ["| 15% | €9.00 | 00042 |", "[Comment: note]"]),
        ("hidden.xls", ["| Saw | 15.25% | €9.005 |", "| Merged | 1,234.567k |"]),
        ("hidden.ods", ["| 15.25% | €9.005 |", "| Merged | 1,234.567k |", "~~Awl~~", "Box text"]),
        ("hidden.odp", ["| Apr | 0.4 | 0.2 |", "| 19 | 57 |", "| c10 | c21 |"]),
        ("hidden.ppt", ["| c00 | c01 |", "| c10 | c21 |"]),
    ],
)
def test_what_libreoffice_saves(name, texts):
    converted, _ = read(OFFICE / name)
    assert [text for text in texts if text not in converted] == []


def test_a_presentation():
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    line = slide.placeholders[1].text_frame.paragraphs[0]
    line.add_run().text, (exponent := line.add_run()).text = "10", "6"
    exponent.font._element.set("baseline", "30000")
    slide.notes_slide.notes_text_frame.text = "Say hello"
    deck.save("deck.bin")
    assert read("deck.bin") == ("- 10⁶\n\n> Say hello", [])


def test_a_web_pages_form():
    Path("a.html").write_text(
        "<input type=checkbox checked>Yes <input type=radio>No 10<sup>6</sup>"
    )
    assert read("a.html") == ("☒ Yes ☐ No 10⁶", [])


def test_each_page_of_a_tiff_is_sent(ask, upstream):
    picture(colour="red").save("a.tif", save_all=True, append_images=[picture(colour="blue")])
    ask("-f", "a.tif", "--record", "c.jsonl")
    pages = [opened(data) for data in sent_files(upstream.requests[0])]
    assert [(page.format, page.getpixel((0, 0))) for page in pages] == [
        ("PNG", (255, 0, 0)),
        ("PNG", (0, 0, 255)),
    ]
    ask("-f", "a.tif", "--replay", "c.jsonl")


def test_a_heic_photo_goes_as_a_jpeg(ask, upstream):
    pillow_heif.from_pillow(picture(size=(320, 240))).save("a.heic")
    ask("-f", "a.heic")
    [photo] = map(opened, sent_files(upstream.requests[0]))
    assert (photo.format, photo.size) == ("JPEG", (320, 240))


@pytest.mark.parametrize("level", [0, 255])
def test_a_drawing_on_nothing_stays_visible(ask, upstream, level):
    image = Image.new("RGBA", (64, 64), (level, level, level, 0))
    ImageDraw.Draw(image).line((0, 32, 64, 32), (level, level, level, 255), 9)
    image.save("a.png")
    ask("-f", "a.png")
    [sent] = map(opened, sent_files(upstream.requests[0]))
    assert (sent.mode, sent.convert("L").getextrema()) == ("RGB", (0, 255))


def test_an_empty_document_is_refused():
    Path("empty.pdf").touch()
    with pytest.raises(UsageError, match="is empty"):
        read("empty.pdf")


def in_word(facts):
    box = word.old_checkbox if facts["style"] else word.checkbox
    exponent = word.raised if facts["is_raised"] else run
    write_word(
        "a.docx",
        paragraph(box(facts["tick"]), run(" Yes "), box(not facts["tick"]), run(" No")),
        paragraph(run("Up to 10"), exponent("6")),
        word.table(*statement(facts)),
        paragraph(word.field(facts["digits"])),
    )
    return read("a.docx")


def in_pdf(facts):
    def draw(canvas):
        grid(canvas, statement(facts))
        power(canvas, f"Order {facts['digits']} is up to 10", "6", rise=5 * facts["is_raised"])
        boxes(canvas, (facts["tick"], not facts["tick"]), is_form=facts["style"])

    return read(drawn(draw))


def workbook_of(facts):
    workbook = openpyxl.Workbook()
    for row in statement(facts):
        workbook.active.append([cell or None for cell in row])
    exponent = TextBlock(InlineFont(vertAlign="superscript" if facts["is_raised"] else None), "6")
    workbook.active.append([CellRichText("10", exponent), facts["tick"], int(facts["digits"])])
    workbook.save("a.xlsx")
    return Path("a.xlsx")


def in_attached_workbook(facts):
    return read(workbook_of(facts))


def in_rows(facts):
    notes, names = [], statement(facts)[0]
    rows = read_rows(
        workbook_of(facts), Columns(names, names), InputReader(), on_notice=notes.append
    )
    return list(rows), notes


def statement(facts):
    rows = [("Item", "In", "Out", "Balance")[: facts["width"]]]
    for number, (amount, is_out) in enumerate(facts["entries"]):
        is_out ^= number == 0 and facts["column"]
        sides = ("", amount) if is_out else (amount, "")
        rows.append((f"Entry {number}", *sides, "900.00")[: facts["width"]])
    return rows


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("converted", [in_word, in_pdf, in_attached_workbook, in_rows])
def test_a_visible_change_changes_the_text_or_is_named(converted, seed):
    chance = random.Random(seed)
    facts = {name: chance.random() < 0.5 for name in ("tick", "is_raised", "column", "style")}
    facts |= {
        "digits": str(chance.randrange(100, 900)),
        "width": chance.choice([3, 4]),
        "entries": [
            (f"{chance.uniform(1, 999):.2f}", chance.random() < 0.5)
            for _ in range(chance.randint(1, 6))
        ],
    }
    changes = {name: not facts[name] for name in ("tick", "is_raised", "column")}
    before = converted(facts)
    for name, value in (changes | {"digits": str(int(facts["digits"]) + 1)}).items():
        assert converted(facts | {name: value}) != before, name
