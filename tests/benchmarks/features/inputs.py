"""Seeded inputs, written to the current folder."""

import csv
import json
import random
import textwrap
from email.message import EmailMessage
from itertools import accumulate
from pathlib import Path

LABELS = ["billing", "bug", "feature", "praise"]
_dice = random.Random(1)
_WORDS = ["".join(_dice.choices("etaoinshrdlucmfw", k=_dice.randint(2, 9))) for _ in range(8000)]
_HANZI = [chr(0x4E00 + _dice.randrange(0x5000)) for _ in range(3000)]
# As in real text, a few words are common and most are rare.
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def words(dice, count):
    return " ".join(dice.choices(_WORDS, cum_weights=_WEIGHTS, k=count))


def paragraph(dice, fee=None):
    sentences = [f"{words(dice, dice.randint(6, 24)).capitalize()}." for _ in range(5)]
    sentences[dice.randrange(5)] = f"A fee of {fee or dice.randrange(10**6)} euros is due."
    return " ".join(sentences)


def _repeated(piece, kilobytes):
    dice, pieces, size = random.Random(kilobytes), [], 0
    while size < kilobytes * 1000:
        pieces.append(piece(dice))
        size += len(pieces[-1].encode())
    return "".join(pieces)


def prose(kilobytes, fee=None):
    return _repeated(lambda dice: f"{paragraph(dice, fee)}\n\n", kilobytes)


def unbroken(kilobytes):
    """Words with no line breaks and no punctuation, as in a transcript."""
    return _repeated(lambda dice: f"{words(dice, 50)} ", kilobytes)


def chinese(kilobytes, full_stop="。"):
    def sentence(dice):
        said = "".join(dice.choices(_HANZI, k=dice.randint(8, 40)))
        if dice.random() < 0.1:
            said += f"应付费用{dice.randrange(10**6)}元"
        return said + full_stop

    return _repeated(sentence, kilobytes)


def ledger(kilobytes):
    def line(dice):
        return f"{dice.randrange(10**7)},{words(dice, 3)},{dice.random() * 900:.2f},2026-03-01\n"

    return "number,item,amount,date\n" + _repeated(line, kilobytes)


def tickets(count):
    dice = random.Random(count)
    for number in range(count):
        label = dice.choice(LABELS)
        yield {
            "id": number,
            "customer": f"c{dice.randrange(count // 20 + 1)}",
            "amount": round(dice.random() * 100, 2),
            "date": f"2026-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}",
            "category": label,
            "input": f"{words(dice, dice.randint(5, 30))} {label} {words(dice, 10)}",
        }


def write_text(text, name="input.txt"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def write_tickets(count, suffix=".csv"):
    name, rows = f"tickets{suffix}", list(tickets(count))
    if suffix == ".csv":
        with Path(name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
    elif suffix == ".jsonl":
        write_text("".join(f"{json.dumps(row)}\n" for row in rows), name)
    else:
        import polars

        frame = polars.DataFrame(rows)
        write = frame.write_excel if suffix == ".xlsx" else frame.write_parquet
        write(name)
    return name


def write_pdf(pages, name="input.pdf"):
    from reportlab.pdfgen.canvas import Canvas

    dice, canvas = random.Random(name), Canvas(name, invariant=True)
    for _ in range(pages):
        text = canvas.beginText(50, 800)
        for _ in range(6):
            text.textLines([*textwrap.wrap(paragraph(dice), 90), ""])
        canvas.drawText(text)
        canvas.showPage()
    canvas.save()
    return name


def write_word(pages, name="input.docx"):
    import docx

    dice, document = random.Random(name), docx.Document()
    for _ in range(pages):
        document.add_heading(words(dice, 3))
        for _ in range(5):
            document.add_paragraph(paragraph(dice))
        for cell in document.add_table(3, 3)._cells:
            cell.text = words(dice, 2)
    document.save(name)
    return name


def write_web_page(pages, name="input.html"):
    dice = random.Random(name)
    blocks = (f"<div class='a'><p>{paragraph(dice)}</p></div>" for _ in range(pages * 6))
    return write_text(f"<html><style>.a {{color: red}}</style>{''.join(blocks)}</html>", name)


def write_mail(pages, name="input.eml"):
    dice, mail = random.Random(name), EmailMessage()
    mail["From"], mail["To"], mail["Subject"] = "a@example.com", "b@example.com", words(dice, 4)
    mail.set_content("\n\n".join(paragraph(dice) for _ in range(pages * 6)))
    return write_text(mail.as_string(), name)


def write_documents(count):
    """A folder of PDFs, Word files, web pages and e-mails, of two pages each."""
    writers = {"pdf": write_pdf, "docx": write_word, "html": write_web_page, "eml": write_mail}
    Path("documents").mkdir()
    for number in range(count):
        suffix = list(writers)[number % len(writers)]
        writers[suffix](2, f"documents/{number}.{suffix}")
    return "documents"


def write_sources(count):
    """A tree of small text files, as in a repository."""
    dice = random.Random(count)
    for number in range(count):
        Path(f"sources/{number % 40}").mkdir(parents=True, exist_ok=True)
        write_text(paragraph(dice), f"sources/{number % 40}/{number}.txt")
    return "sources"
