"""Text in a font that does not say what its letters are never goes as gibberish."""

import pytest

from tests.support.conversions import read, second_page, shown, stream, written
from tests.support.documents import sent_files

PROSE = "".join(shown(50, 500 - 14 * n, "The tenant pays the rent each month.") for n in range(9))
NO_MAP = (
    "/Subtype/Type0/BaseFont/Own/Encoding/Identity-H/DescendantFonts[<</Type/Font"
    "/Subtype/CIDFontType2/BaseFont/Own/DW 500"
    "/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>>>]"
)
TYPE_3 = (
    "/Subtype/Type3/FontBBox[0 0 1 1]/FontMatrix[1 0 0 1 0 0]/FirstChar 97/LastChar 99"
    "/Widths[1 1 1]/Encoding<</Differences[97/g1/g2/g3]>>"
    "/CharProcs<</g1 10 0 R/g2 10 0 R/g3 10 0 R>>"
)


def mapped(content, *targets, name="Helvetica"):
    """A PDF whose font /G maps a, b, c and so on to these UTF-16 codes."""
    pairs = " ".join(f"<{97 + at:02x}> <{target}>" for at, target in enumerate(targets))
    ranges = "1 begincodespacerange <00> <ff> endcodespacerange"
    table = stream(f"begincmap {ranges} {len(targets)} beginbfchar {pairs} endbfchar endcmap")
    return written(content, table, font=f"/Subtype/Type1/BaseFont/{name}/ToUnicode 10 0 R")


WORD = PROSE + shown(50, 300, "abc", "G")
UNREADABLE = {
    "whole page": lambda: written(shown(50, 300, "Uhqw".encode("utf-16-be"), "G"), font=NO_MAP),
    "one word": lambda: written(PROSE + shown(50, 300, b"\x4e\1\x4e\2\x4e\3", "G"), font=NO_MAP),
    "type 3": lambda: written(WORD, stream("1 0 0 0 1 1 d1 0 0 .8 .8 re f"), font=TYPE_3),
    "private": lambda: mapped(WORD, "e001", "e002", "e003"),
    "private plane": lambda: mapped(WORD, "db80dc01", "db80dc02", "db80dc03"),
    "replacement": lambda: mapped(WORD, "fffd", "fffd", "fffd"),
    "control": lambda: mapped(WORD, "0011", "0012", "0013"),
    "surrogate": lambda: mapped(WORD, "0061", "d835", "0063"),
    "ligature": lambda: mapped(WORD, "0061", "0000", "0063"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_page_with_unreadable_words_goes_as_an_image(ask, upstream, kind):
    ask("-f", UNREADABLE[kind]())
    parts = upstream.requests[0].body["messages"][0]["content"]
    assert [part.get("text") for part in parts[:2]] == ["[Page 1]\nCover", None]
    assert len(sent_files(upstream.requests[0])) == 1


def test_it_is_refused_where_no_image_can_go(ask, upstream):
    name = UNREADABLE["one word"]()
    for refused in (
        ask("-f", name, "--as-text", exits=2),
        ask("-f", name, model="deepseek:m", exits=2),
    ):
        assert all(words in refused.stderr for words in ("a.pdf", "page 2", "font", "OCR"))
    assert not upstream.requests


def test_a_part_with_such_a_page_goes_as_an_image(ask, upstream):
    ask("-f", UNREADABLE["one word"](), "--split", "1 page")
    assert sum(len(sent_files(request)) for request in upstream.requests) == 1


def test_an_unknown_bullet_is_a_bullet():
    items = "".join(shown(50, y, b"\0\7", "G") + shown(70, y, "Keys") for y in (300, 280))
    text, losses = read(written(PROSE + items, font=NO_MAP))
    assert (text.splitlines()[-2:], losses) == (["• Keys", "• Keys"], [])


def test_an_unknown_symbol_is_marked_and_its_page_is_drawn_too(ask, upstream):
    name = mapped(shown(50, 300, "Pets allowed") + shown(120, 300, "a", "G"), "e001")
    assert second_page(name) == "Pets allowed [?]"
    ask("-f", name)
    assert len(sent_files(upstream.requests[0])) == 1


def test_a_tick_in_wingdings_is_read():
    lines = shown(50, 300, "a", "G") + shown(70, 300, "Pets")
    assert second_page(mapped(lines, "f0fe", name="Wingdings-Regular")) == "☑ Pets"


def test_a_character_beyond_the_basic_plane_stays_whole_in_a_table():
    head = shown(50, 300, "Item") + shown(150, 300, "In") + shown(250, 300, "Out")
    name = mapped(head + shown(50, 280, "a", "G") + shown(250, 280, "12"), "d842dfb7")
    assert second_page(name).endswith("\U00020bb7 |  | 12")
