"""Choosing the converter for a Word, PowerPoint, Excel, OpenDocument, RTF or EPUB file."""

from relaycli.files.documents.anydoc_text import RejectedError
from relaycli.files.documents.binary import doc, ppt, xls
from relaycli.files.documents.binary.container import Container
from relaycli.files.documents.conversion import Converted, UnreadableError
from relaycli.files.documents.epub import epub_text
from relaycli.files.documents.insertions import Insertions
from relaycli.files.documents.kinds import is_docx
from relaycli.files.documents.ooxml.sheets import workbook_text
from relaycli.files.documents.ooxml.slides import slides_text
from relaycli.files.documents.opendocument.document import opendocument_text
from relaycli.files.documents.package import Package
from relaycli.files.documents.rtf import rtf_text
from relaycli.files.documents.word.document import docx_text


def office_text(data: bytes, with_pictures: bool) -> Converted:
    """Convert a file of any of these kinds. This runs in the documents' subprocess."""
    insertions = Insertions(with_pictures=with_pictures)
    try:
        return insertions.finish(_markdown(data, insertions))
    except (MemoryError, UnreadableError, RejectedError):
        raise
    except Exception:  # Each kind of damage raises something else.
        raise ValueError("the document is damaged") from None


def _markdown(data: bytes, insertions: Insertions) -> str:
    if data.startswith(b"{"):
        return rtf_text(data, insertions)
    if not data.startswith(b"PK"):
        container = Container(data)
        if doc.STREAM in container:
            return doc.doc_text(container, insertions)
        if ppt.STREAM in container:
            return ppt.ppt_text(container, insertions)
        return xls.xls_text(container, insertions)
    package = Package(data)
    if is_docx(data):
        return docx_text(package, insertions)
    if "content.xml" in package.parts:
        return opendocument_text(package, insertions)
    if "META-INF/container.xml" in package.parts:
        return epub_text(package, insertions)
    usual = ("xl/workbook.xml", "xl/workbook.bin", "ppt/presentation.xml", "workbook.xml")
    for main in filter(
        None, [*package.related("", "officeDocument"), *map(package.name_of, usual)]
    ):
        if main.endswith(".bin"):
            return xls.xlsb_text(package, insertions)
        if package.tree(main).tag.endswith("}presentation"):
            return slides_text(package, main, insertions)
        return workbook_text(package, main, insertions)
    raise RejectedError("it has no main part")
