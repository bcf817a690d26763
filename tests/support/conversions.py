"""Drawing small PDFs, and reading a file as relay converts it."""

from pathlib import Path

from reportlab.pdfgen.canvas import Canvas

from relaycli.documents.reading import InputReader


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
