"""Helpers for relay's web pages, which run no script and load nothing."""

from collections.abc import Iterable, Sequence
from html import escape

from relaycli.core.plumbing.text import printable
from relaycli.files.destination import Destination
from relaycli.store.masks.secret_shapes import shareable

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.3rem; overflow-wrap: anywhere }
table { width: 100%; border-collapse: collapse; table-layout: fixed; margin: .5rem 0 1rem }
th, td { border: 1px solid #8885; padding: .4rem .7rem; text-align: left; vertical-align: top }
th, td, pre { white-space: pre-wrap; overflow-wrap: anywhere }
summary { cursor: pointer; padding: .3rem 0 }
"""


def html(text: str) -> str:
    """Escape a text's markup and control characters. A page is passed on, so secrets go too."""
    return escape(printable(shareable(text)))


def page_start(title: str, style: str) -> str:
    """Return a page's head and its heading."""
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>{html(title)}</title>\n<style>{_STYLE}{style}</style>\n<h1>{html(title)}</h1>\n"
    )


def save_page(file: Destination, pieces: Iterable[str]) -> None:
    """Write a page, and commit the file."""
    file.draft.writelines(map(str.encode, pieces))
    file.commit()


def html_rows(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Format a heading and rows as the content of a `<table>`."""
    head = "<tr>" + "".join(f"<th>{html(cell.capitalize())}" for cell in heading)
    return head + "".join("<tr>" + "".join(f"<td>{html(cell)}" for cell in row) for row in rows)
