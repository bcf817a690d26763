"""Matching column names, as people type them, to a recipe's variables."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from relaycli.core.advice import Advice
from relaycli.core.errors import UsageError


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff\u200b")).casefold()


@dataclass(frozen=True, slots=True)
class Columns:
    """The variables that a recipe uses, and those of them that rows must fill."""

    used: Collection[str]
    required: Collection[str]

    def name_for(self, heading: str) -> str:
        """Return the variable that a heading stands for, or else the heading."""
        if heading in self.used:
            return heading
        return next(
            (name for name in self.used if _plain(name) == _plain(heading)), heading.strip()
        )

    def names_for(self, headings: Iterable[str], where: str) -> list[str]:
        names = [self.name_for(heading) for heading in headings]
        if len(set(names)) < len(names):
            repeated = max(names, key=names.count)
            raise UsageError(f"{where}: two columns are named '{repeated}'; rename one")
        return names

    def lacking(self, names: Collection[str]) -> list[str]:
        """List the missing columns. If all variables have defaults, one must still be a column."""
        if not self.required and not any(name in self.used for name in names):
            return sorted(self.used)
        return [name for name in self.required if name not in names]

    def missing_error(self, names: Collection[str], where: str) -> UsageError:
        wanted = (" and " if self.required else " or ").join(f"'{n}'" for n in self.lacking(names))
        found = ", ".join(f"'{name[:40]}'" for name in list(names)[:20]) or "none"
        return UsageError(
            f"{where}: there is no column {wanted}, which the recipe needs. Its columns: {found}.\n"
            f"Rename a column, or {Advice.ONE_VALUE_FOR_ALL_ROWS}."
        )
