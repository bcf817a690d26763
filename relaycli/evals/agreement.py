"""Whether two pairs gave the same answers, for an eval that has nothing to check them against."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple


class Agreement(NamedTuple):
    """In how many cases a pair gave the first pair's answer, as a whole and in each field."""

    cases: int
    fields: Mapping[str, int]


class ComparableAnswer(NamedTuple):
    """A case's text or value, in a form that ignores what a gold column would ignore."""

    whole: Hashable
    fields: Mapping[str, Hashable]

    @classmethod
    def of(cls, output: object) -> "ComparableAnswer":
        members = output if isinstance(output, dict) else {}
        fields = {name: _comparable(value) for name, value in members.items()}
        return cls(_comparable(output), fields)


def are_same(one: ComparableAnswer | None, other: ComparableAnswer | None) -> bool:
    """Whether both are the same answer. `None`, for a failed call, agrees with nothing."""
    return one is not None and other is not None and one.whole == other.whole


def agreement_of(
    answers: Iterable[tuple[ComparableAnswer | None, ComparableAnswer | None]],
) -> Agreement:
    """Count the cases in which two pairs agree."""
    cases = 0
    compared = 0
    differing: Counter[str] = Counter()
    for one, other in answers:
        if one is None or other is None:
            continue
        compared += 1
        if are_same(one, other):
            cases += 1
        for name in {**one.fields, **other.fields}:
            differing[name] += one.fields.get(name) != other.fields.get(name)
    return Agreement(cases, {name: compared - count for name, count in differing.items()})


def _comparable(value: object) -> Hashable:
    if isinstance(value, str):
        return value.strip().casefold()
    if isinstance(value, list):
        return "list", frozenset(Counter(map(_comparable, value)).items())
    if isinstance(value, dict):
        members = {name: _comparable(each) for name, each in value.items() if each is not None}
        return "object", frozenset(members.items())
    if isinstance(value, bool):  # Python takes True for 1.
        return "boolean", value
    return value
