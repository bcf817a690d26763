"""What a reader sees reaches the model, or is named in a warning."""

import io
import random
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pillow_heif
import pptx
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from PIL import Image, ImageDraw

from relaycli import UsageError
from relaycli.documents.reading import InputReader
from relaycli.tables.rows.columns import Columns
from relaycli.tables.rows.reader import read_rows
from tests.support import word
from tests.support.conversions import boxes, drawn, grid, power, read
from tests.support.documents import opened, picture, sent_files, write_pdf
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


def test_what_word_leaves_out_is_named():
    document = docx.Document()
    document.add_comment(document.add_paragraph().add_run("Pay"), text="Do not")
    document.save("comment.docx")
    assert read("comment.docx") == ("Pay", ["comments are left out"])
    write_word(
        "new.docx", paragraph(run("Pay"), f"<w:notYetInvented>{run('nothing')}</w:notYetInvented>")
    )
    assert "could not be read" in read("new.docx")[1][0]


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
    ("name", "text", "loss"),
    [
        ("letter.odt", "Up to 10⁶", "headers"),
        ("letter.rtf", "| Rent |  | 250.00 |", "superscripts"),
        ("letter.doc", "2. Clause two", "superscripts"),
        ("letter.epub", "Up to 10", ""),
        ("prices.xls", "| Saw | 15% | €9.00 | 00042 |", "hidden rows"),
        ("prices.ods", "| Saw | 15% | €9.00 | 00042 |", "comments"),
    ],
)
def test_what_libreoffice_saves(name, text, loss):
    converted, losses = read(OFFICE / name)
    assert text in converted
    assert loss in "".join(losses)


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


def test_a_message_with_attachments():
    message = EmailMessage()
    message["From"], message["Subject"] = "a@example.org", "Größe"
    message.set_content("Bitte zahlen: 9 €", cte="base64")
    pdf, image = write_pdf("a.pdf", "Invoice 7"), io.BytesIO()
    picture().save(image, "PNG")
    message.add_attachment(pdf, "application", "pdf", filename="invoice.pdf")
    message.add_attachment(image.getvalue(), "image", "png", filename="photo.png")
    Path("a.eml").write_bytes(bytes(message))
    assert read("a.eml") == (
        "From: a@example.org\nSubject: Größe\n\nBitte zahlen: 9 €\n\n"
        "--- Attachment: invoice.pdf ---\nInvoice 7\n\n"
        "--- Attachment: photo.png ---\n(not included)",
        ["attachments that have no text are only named"],
    )


def test_a_message_with_nothing_encoded_is_read_as_it_stands():
    Path("a.eml").write_text(text := "From: a@example.org\nX-Tag: 7\n\nGrüße\n")
    assert read("a.eml") == (text, [])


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
