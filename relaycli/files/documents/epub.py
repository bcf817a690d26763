"""E-books (.epub)."""

from functools import partial

from relaycli.files.documents.anydoc_text import markdown_of
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.markup import mark_pictures, parse_html, spell_out_scripts
from relaycli.files.documents.package import Package
from relaycli.files.documents.pictures import Size
from relaycli.files.documents.web_styles import remove_hidden


def epub_text(package: Package, insertions: Insertions) -> str:
    """Convert a book's pages."""

    def picture_at(page: str, address: str, size: Size | None) -> str | None:
        data = package.read(package.name_of(address, page))
        return None if data is None else insertions.picture(data, size)

    for name, content in package.parts.items():
        if not name.lower().endswith(("html", ".htm")):
            continue
        soup = parse_html(content)
        before = str(soup)
        links = (each.get("href", "") for each in soup("link", rel="stylesheet"))
        sheets = [package.read(package.name_of(link, name)) or b"" for link in links]
        remove_hidden(soup, [sheet.decode(errors="replace") for sheet in sheets])
        spell_out_scripts(soup)
        mark_pictures(soup, insertions, partial(picture_at, name))
        if str(soup) != before:
            package.parts[name] = soup.encode()
    return markdown_of(package.to_bytes())
