"""A file that is damaged anywhere is read, or is refused by its name."""

import io
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from relaycli import ModelInvocationRequest, ModelMessage, UsageError
from relaycli.core.media import FileLimits
from relaycli.files.documents.fitting import fitted_request
from relaycli.files.documents.reading import InputReader
from tests.support.documents import picture, write_docx, write_image, write_pdf

edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary(max_size=4)), max_size=3)


def spoiled(data, changes):
    for place, length, new in changes:
        at = int(place * len(data))
        data = data[:at] + new + data[at + length :]
    return data


def spoiled_inside(path, changes):
    """Damage to an archive's own bytes would seldom get past its checksums."""
    packed = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            is_read = name in ("word/document.xml", "word/header1.xml")
            if "styles" not in name or name.endswith("styles.xml"):
                new.writestr(name, spoiled(old.read(name), changes if is_read else []))
    return packed.getvalue()


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp", "gif", "pdf", "docx", "html"])
@settings(max_examples=settings().max_examples // 10)
@given(changes=edits)
def test_a_damaged_file_is_sent_or_refused(kind, changes):
    if not (path := Path(f"sample.{kind}")).exists():
        if kind == "pdf":
            write_pdf(path, "Total 9.50", picture(size=(40, 40)))
        elif kind == "docx":
            write_docx(str(path))
        elif kind == "html":
            path.write_text('<html><table><tr><td rowspan="2" colspan="2">a<td>b<tr><td>c</table>')
        else:
            write_image(path, size=(64, 64))
    data = spoiled_inside(path, changes) if kind == "docx" else spoiled(path.read_bytes(), changes)
    try:
        content = InputReader(as_text=kind == "html").read_stream(io.BytesIO(data), path.name)
        if not isinstance(content, str):
            message = ModelMessage.from_user("Hi", [content.replace(name=path.name)])
            request = ModelInvocationRequest(messages=[message])
            content = fitted_request(request, frozenset({"image"}), FileLimits(image_side=32))
    except UsageError as error:
        assert changes and path.name in str(error)  # noqa: PT017, PT018
    else:
        assert content
