"""The rules that find values to mask, and what stands in for a value that replay cannot know."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

from relaycli.core.errors import UsageError, suggest
from relaycli.core.plumbing.limits import MAX_EVALUATION_SECONDS
from relaycli.core.schemas.patterns import compiled
from relaycli.store.masks.strings import Edit, apply_edits

CUSTOM = "mask"
"""The kind of value that a user's own pattern finds."""
KEY = "key"
"""The kind of a secret, which is masked with no rule."""

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t(?:ember)?)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"
)
_WEEKDAY = r"(?:(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?,? )?"
_DAY = r"(?:[12]\d|3[01]|0?[1-9])"
_YEAR = r"[12]\d{3}"
_TIME = r"[012]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d{1,9})?)?(?:Z|[+-]\d\d:?\d\d|\s?[AP]M)?"
_DATE_FORMS = (
    rf"{_YEAR}[-/](?:0[1-9]|1[0-2])[-/][0-3]\d",
    rf"{_DAY}[./]{_DAY}[./]{_YEAR}",
    rf"{_WEEKDAY}{_MONTH} {{1,2}}{_DAY}(?:st|nd|rd|th)?,?(?: {_TIME}(?: [A-Z]{{3,5}})?)? {_YEAR}",
    rf"{_WEEKDAY}{_DAY}(?:st|nd|rd|th)?[ -](?:of )?{_MONTH},?[ -]{_YEAR}",
)
_DATE = rf"(?<!\d)(?P<date>{'|'.join(_DATE_FORMS)})(?!\d)(?:(?:T|,? (?:at )?)(?P<time>{_TIME}))?"
_UUID = r"(?i)(?P<uuid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
# Not \w, which would take in the sentence around an address in a script with no spaces.
_LETTER = r"\p{Latin}\p{Greek}\p{Cyrillic}"
_EMAIL = (
    rf"(?<![{_LETTER}\d_])(?P<email>[{_LETTER}\d_][{_LETTER}\d_.+'-]{{0,63}}+(?:@|%40)"
    rf"(?:[{_LETTER}\d-]{{1,63}}+\.){{1,8}}[{_LETTER}]{{2,63}})"
)
# What every value of a kind has in it. It is found far more quickly than the value, so a rule
# reads only the text within reach of one. No value is as long as the reach.
_CLUES = {"date": rf"\d[-/.]\d\d?[-/.]\d|{_MONTH}", "uuid": r"-\w{4}-\w{4}-", "email": "@|%40"}
_REACH, _BLOCK = 700, 3000
_NAME = r"[\w.+-]*[\w+-]"
_SLASH = f"[/{re.escape(os.sep)}]"
_PYTEST_FOLDER = rf"pytest-of-{_NAME}{_SLASH}pytest-\d+(?:{_SLASH}popen-gw\d+)?"


class Found(NamedTuple):
    """Where a value is in a text, and the kind that names its placeholder."""

    start: int
    end: int
    kind: str


Rule = Callable[[str], Iterable[Found]]


def without_overlaps(found: Iterable[Found]) -> list[Found]:
    """Join values that overlap, so that no part of either stays. The first and longest names it."""
    joined: list[Found] = []
    for each in sorted(found, key=lambda f: (f.start, -f.end)):
        if joined and each.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(each.end, joined[-1].end))
        else:
            joined.append(each)
    return joined


def replaced(text: str, found: Iterable[Found], change: Callable[[str], str]) -> str:
    """Change the values that were found in a text. They are in order, and do not overlap."""
    return apply_edits(
        text, (Edit(at.start, at.end, change(text[at.start : at.end])) for at in found)
    )


def _cwd_pattern() -> str:
    folder = Path.cwd()
    # A shell's PWD may lead to the same folder through symbolic links.
    paths = {str(folder), folder.as_posix()}
    logical = os.environ.get("PWD")
    if logical and Path(logical).resolve() == folder:
        paths.add(logical)
    # Claude Code names a project's own folder after its path, with dashes.
    slugs = (rf"(?<={_SLASH}){re.sub('[^a-zA-Z0-9]', '-', path)}" for path in paths - {"/"})
    # Agents name their own files in the home folder, which is another on each machine.
    home = _any_path({str(Path.home()), Path.home().as_posix()})
    return rf"(?:(?P<cwd>{'|'.join([_any_path(paths), *slugs])})|(?P<home>{home}))(?![\w-]|\.\w)"


def _any_path(paths: set[str]) -> str:
    return "|".join(rf"(?<![\w.-]){re.escape(path)}" for path in paths - {"/"}) or "(?!)"


def _tmp_pattern() -> str:
    own = tempfile.gettempdir()
    roots = [re.escape(own), re.escape(os.path.realpath(own)), "(?:/private|/var)?/tmp"]
    root = f"(?:{'|'.join(roots)}){_SLASH}"
    return rf"(?<![\w.-])(?P<tmp>{root}(?:{_PYTEST_FOLDER}{_SLASH})?{_NAME})"


# Of two that find the same text, the earlier one names it.
_BUILT_IN: dict[str, Callable[[], str]] = {
    "cwd": _cwd_pattern,
    "tmp": _tmp_pattern,
    "email": lambda: _EMAIL,
    "uuid": lambda: _UUID,
    "date": lambda: _DATE,
}
BUILT_IN_NAMES = tuple(_BUILT_IN)


def check_rule(rule: str) -> str:
    """Return `rule`, or raise `UsageError` if it is no pattern, or is a mistyped name."""
    if _names_in(rule):
        return rule
    if not rule or compiled(rule) is None:
        names = ", ".join(_BUILT_IN)
        raise UsageError(f"The mask '{rule}' is not one of {names}, nor a regular expression")
    from difflib import get_close_matches

    # Taken as patterns, these would find nothing and leave the values in the file.
    if any(map(_names_in, rule.split(","))):
        raise UsageError(f"The mask '{rule}' is a list with a pattern in it. Give each by itself.")
    words = re.findall(r"\w+", rule.lower()) if re.fullmatch(r"[\w ,-]+", rule) else []
    for word in [rule.lower(), *words]:
        if close := get_close_matches(word, _BUILT_IN, n=1, cutoff=0.8):
            raise UsageError(
                f"There is no mask '{rule}'. Did you mean '{close[0]}'? "
                f"To mask this very text, write '(?:{rule})'."
            )
    return rule


def named_rule(name: str) -> str:
    """Return a built-in rule's name, or raise `UsageError`."""
    if not _names_in(name):
        advice = suggest(name, _BUILT_IN)
        raise UsageError(f"there is no mask '{name}'. {advice} A pattern is {{pattern: …}}.")
    return name


def pattern_rule(pattern: str) -> str:
    """Return the rule for a regular expression, even one that reads like a name."""
    if not pattern or compiled(pattern) is None:
        raise UsageError(f"'{pattern}' is no regular expression")
    return f"(?:{pattern})" if re.fullmatch(r"[\w ,-]+", pattern) else pattern


def compile_rules(rules: Iterable[str]) -> list[Rule]:
    """Compile names and patterns, for this folder. The order in which they are given is ignored."""
    given = sorted(set(map(check_rule, rules)))
    names = {name for rule in given for name in _names_in(rule)}
    built_in = [_rule(pattern(), name) for name, pattern in _BUILT_IN.items() if name in names]
    patterns = [rule for rule in given if not _names_in(rule)]
    if not patterns:
        return built_in
    # The placeholder of a pattern is its own stand-in, and may come back in the next request.
    return [*built_in, *(_rule(pattern, CUSTOM) for pattern in [*patterns, rf"<{CUSTOM}-\d+>"])]


def built_in_among(rules: Iterable[str]) -> list[str]:
    """Return the names among rules. Unlike a pattern, a name gives away nothing private."""
    return sorted({name for rule in rules for name in _names_in(rule)})


def _names_in(rule: str) -> list[str]:
    """The built-in rules that a text names, as in "date" or "Date, UUID"."""
    words = rule.lower().replace(",", " ").split()
    return words if all(word in _BUILT_IN for word in words) else []


def _rule(source: str, kind: str) -> Rule:
    pattern = compiled(source)
    assert pattern
    kinds: dict[str | int, str] = (
        {0: kind} if kind == CUSTOM else {g: g for g in pattern.groupindex}
    )
    # The built-in rules run in linear time on a text, so the limit on its size bounds them.
    seconds = MAX_EVALUATION_SECONDS if kind == CUSTOM else None

    def find(text: str) -> Iterator[Found]:
        try:
            for start, end in _stretches(text, _CLUES.get(kind)):
                for match in pattern.finditer(text, start, end, timeout=seconds):
                    yield from (Found(*match.span(g), k) for g, k in kinds.items() if match[g])
        except TimeoutError:
            message = f"The mask '{source}' ran past the limit of {MAX_EVALUATION_SECONDS} s"
            raise UsageError(message) from None

    return find


def _stretches(text: str, clue: str | None) -> Iterator[tuple[int, int]]:
    """Yield disjoint ranges of `text` that cover everything within `_REACH` of a clue."""
    if clue is None:
        yield 0, len(text)
        return
    search, start, end = re.compile(clue).search, 0, 0
    # A block at a time, since no other thread runs during a search.
    for at in range(0, len(text), _BLOCK):
        if search(text, at, at + _BLOCK + _REACH):
            if at - _REACH > end:
                yield start, end
                start = at - _REACH
            end = at + _BLOCK + 2 * _REACH
    yield start, end


def stand_in(kind: str, number: int) -> str:
    """A value that its rule finds again, and that a program which parses it will take."""
    match kind:
        case "date":
            return str(date(1900, 1, 1) + timedelta(number % 25_000))
        case "time":
            return "00:00:00Z"
        case "uuid":
            return f"00000000-0000-4000-8000-{number:012}"
        case "email":
            return f"masked-{number}@example.com"
        case "tmp":
            return str(Path(tempfile.gettempdir(), f"masked-{number}"))
        case "cwd":
            return str(Path.cwd())
        case "home":
            return str(Path.home())
    return f"<{kind}-{number}>"
