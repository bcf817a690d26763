"""Drawing small PDFs, and reading a file as relay converts it."""

from pathlib import Path

from reportlab.pdfgen.canvas import Canvas

from relaycli.files.documents.reading import InputReader


def read(name):
    losses = []
    reader = InputReader(as_text=True, on_loss=lambda _, loss: losses.append(loss))
    return reader.read_file(Path(name)), losses


def drawn(draw, name="a.pdf"):
    canvas = Canvas(name, (600, 600), invariant=True)
    draw(canvas)
    canvas.showPage()
    canvas.save()
    return name


def grid(canvas, rows, top=500):
    for down, row in enumerate(rows):
        canvas.drawString(50, top - 20 * down, row[0])
        for across, cell in enumerate(row[1:]):
            canvas.drawRightString(300 + 100 * across, top - 20 * down, cell)


def power(canvas, base, exponent, y=300, rise=5):
    text = canvas.beginText(50, y)
    text.textOut(base)
    text.setFont("Helvetica", 8 if rise else 12)
    text.setRise(rise)
    text.textOut(exponent)
    text.setRise(0)
    text.setFont("Helvetica", 12)
    text.textOut(" units")
    canvas.drawText(text)


def boxes(canvas, ticks, y=200, *, is_form):
    for at, (label, is_ticked) in enumerate(zip(("Yes", "No"), ticks, strict=True)):
        x = 50 + 100 * at
        canvas.drawString(x + 18, y, label)
        if is_form:
            canvas.acroForm.checkbox(name=label, x=x, y=y - 2, size=12, checked=is_ticked)
            continue
        canvas.rect(x, y - 2, 12, 12)
        if is_ticked:
            canvas.lines([(x, y - 2, x + 12, y + 10), (x, y + 10, x + 12, y - 2)])


def stream(content, entries=""):
    return f"<<{entries}/Length {len(content)}>>\nstream\n{content}\nendstream"


def shown(x, y, text, font="F", size=10):
    """The operators that show a text, which is in hexadecimal if it is given as bytes."""
    string = f"<{text.hex()}>" if isinstance(text, bytes) else f"({text})"
    return f"BT /{font} {size} Tf {x} {y} Td {string} Tj ET\n"


def written(content, *objects, font="", resources="", page="", catalog=""):
    """Write a.pdf by hand, with two pages. `objects` are numbered from 10, and `font` is /G."""
    fonts = f"/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>/G<</Type/Font{font}>>>>"
    numbered = {
        1: f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        2: "<</Type/Pages/Count 2/Kids[3 0 R 4 0 R]/MediaBox[0 0 600 600]/Resources 7 0 R>>",
        3: "<</Type/Page/Parent 2 0 R/Contents 5 0 R>>",
        4: f"<</Type/Page/Parent 2 0 R/Contents 6 0 R{page}>>",
        5: stream(shown(50, 500, "Cover")),
        6: stream(content),
        7: f"<<{fonts}{resources}>>",
        8: "null",
        9: "null",
        **dict(enumerate(objects, 10)),
    }
    body, table = "%PDF-1.7\n", f"xref\n0 {len(numbered) + 1}\n0000000000 65535 f \n"
    for number, value in numbered.items():
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{value}\nendobj\n"
    end = f"trailer<</Root 1 0 R/Size {len(numbered) + 1}>>\nstartxref\n{len(body)}\n%%EOF\n"
    Path("a.pdf").write_bytes((body + table + end).encode("latin-1"))
    return "a.pdf"


def second_page(name):
    return read(name)[0].partition("[Page 2]\n")[2]
