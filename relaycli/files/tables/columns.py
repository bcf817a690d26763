"""Matching column names, as people type them, to a recipe's variables."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError, repeated
from relaycli.core.plumbing.jsontext import JsonObject


def _normalized(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff\u200b")).casefold()


def column_named(wanted: str, names: Collection[str]) -> str | None:
    """Return the name that `wanted` is, or else one that differs only in case or spacing."""
    if wanted in names:
        return wanted
    return next((name for name in names if _normalized(name) == _normalized(wanted)), None)


def deduplicated(headings: Iterable[str]) -> list[str]:
    """Give a second column of the same name the name `NAME_2`, and so on."""
    names = list(headings)
    for at, name in enumerate(names):
        if name in names[:at]:
            names[at] = next(f"{name}_{n}" for n in count(2) if f"{name}_{n}" not in names)
    return names


@dataclass(frozen=True, slots=True)
class Columns:
    """The variables that a recipe uses, and those of them that rows must fill."""

    used: Collection[str]
    required: Collection[str]
    mapped: Mapping[str, str] = field(default_factory=dict)
    """The column for each variable that takes one of another name."""
    attached: Sequence[str] = ()
    """The columns whose cells name files."""
    places: Mapping[str, str] = field(default_factory=dict)
    """What needs a variable, if that can be said more exactly than "the recipe"."""

    def variables(self, cells: JsonObject) -> JsonObject:
        """Return a row's cells, with the mapped ones under their variables too."""
        found = {name: column_named(column, cells) for name, column in self.mapped.items()}
        return cells | {name: cells.get(column or "") for name, column in found.items()}

    def is_used(self, name: str) -> bool:
        """Whether a column fills a variable."""
        is_mapped = column_named(name, self.mapped.values()) is not None
        return is_mapped or (name in self.used and name not in self.mapped)

    def is_required(self, name: str) -> bool:
        """Whether a column fills a variable that has no other value."""
        sources = [self.mapped.get(variable, variable) for variable in self.required]
        return column_named(name, sources) is not None

    def name_for(self, heading: str) -> str:
        """Return the variable that a heading stands for, or else the heading."""
        return column_named(heading, self.used) or heading.strip()

    def names_for(self, headings: Iterable[str], where: str) -> list[str]:
        names = [self.name_for(heading) for heading in headings]
        if len(set(names)) == len(names):
            return names
        if twice := repeated(filter(self.is_used, names)):
            raise UsageError(f"{where}: two columns are named '{twice}'; rename one")
        return deduplicated(names)

    @property
    def _needs_all(self) -> bool:
        """Whether particular columns are needed, and not just any one of `used`."""
        return bool(self.required or self.mapped or self.attached)

    def lacking(self, names: Collection[str]) -> list[str]:
        """List the missing columns. If all variables have defaults, one must still be a column."""
        if not self._needs_all and not any(name in self.used for name in names):
            return sorted(self.used)
        absent = [
            column
            for column in (*self.mapped.values(), *self.attached)
            if not column_named(column, names)
        ]
        return absent + [n for n in self.required if n not in names and n not in self.mapped]

    def missing_error(self, names: Collection[str], where: str) -> UsageError:
        lacking = self.lacking(names)
        wanted = (" and " if self._needs_all else " or ").join(f"'{n}'" for n in lacking)
        found = ", ".join(f"'{name[:40]}'" for name in list(names)[:20]) or "none"
        user = next(filter(None, map(self.places.get, lacking)), "the recipe")
        lack = f"{where}: there is no column {wanted}, which {user} needs."
        return UsageError(advised(f"{lack} Its columns: {found}.\n", Advice.FILL_VARIABLE))
