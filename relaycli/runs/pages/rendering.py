"""Filling in a page's template, in which all text stays text."""

from collections.abc import Iterable, Iterator, Sized
from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.plumbing.text import printable
from relaycli.files.destination import Destination
from relaycli.store.masks.secret_shapes import shareable

# Rows go in <details> folds, which a browser lays out only once opened but still searches.
_ROWS_PER_FOLD = 100
_CHARACTERS_PER_PAGE = 10_000_000
_MIN_CHARACTERS, _MAX_CHARACTERS = 2000, 200_000


class Fold(NamedTuple):
    """Some of a section's rows. `places` has their indexes."""

    label: str
    places: range


def write_page(file: Destination, template: str, rows: int, **values: object) -> None:
    """Write a page that shows so many rows, and commit the file. With fewer, each shows more."""
    longest = min(max(_CHARACTERS_PER_PAGE // (rows or 1), _MIN_CHARACTERS), _MAX_CHARACTERS)
    pieces = _environment().get_template(template).generate(values, longest=longest)
    file.draft.writelines(map(str.encode, pieces))
    file.commit()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("relaycli.runs.pages"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        clipped=_clipped, column_names=_column_names, folds=_folds, thousands="{:,}".format
    )
    return environment


def _shown(value: object) -> object:
    """Spell out control characters. A page is passed on, so secrets go too."""
    if isinstance(value, Markup):
        return value
    return printable(shareable(as_text(value)))


def _clipped(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    text = shareable(text)  # Before the cut, which could leave half a secret.
    return f"{text[:length]}…"


def _column_names(objects: Iterable[JsonObject]) -> list[str]:
    return list(dict.fromkeys(name for each in objects for name in each))


def _folds(items: Sized) -> Iterator[Fold]:
    for start in range(0, len(items), _ROWS_PER_FOLD):
        end = min(start + _ROWS_PER_FOLD, len(items))
        yield Fold(f"{start + 1:,} to {end:,}", range(start, end))
