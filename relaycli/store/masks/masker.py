"""Putting placeholders in place of values, and values back in place of placeholders."""

import re
import secrets
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from relaycli.core.redaction import real_keys
from relaycli.plumbing.jsontext import json_text
from relaycli.store.masks.rules import CUSTOM, Found, Rule, stand_in
from relaycli.store.masks.strings import (
    Edit,
    Reach,
    Strings,
    apply_edits,
    looks_like_json,
    unescaped,
)

PLACEHOLDER = re.compile(rf"<(cwd|home|tmp|email|uuid|date|time|key|{CUSTOM})-(\d{{1,9}})>")

# A pattern for each, since one that starts with plain text is searched for far more quickly.
_VENDORS_KEYS = [re.compile(rf"{s}(?<!\w{s})[\w-]{{30,}}") for s in ("sk-", "ek_", "AIza")]
# In a JSON body, an escape may stand before a key or within it.
_MAY_HIDE_KEY = re.compile(r"\\(?:u00[2-7]|/|[nrt](?:sk-|ek_|AIza))")
_MAX_ESCAPINGS = 3
# Two values of these kinds are equal only by chance, so each gets a number of its own.
_COUNTED_APART = ("time", "key")
_KNOWN_ON_REPLAY = frozenset({"cwd", "home", "key"})
# A shorter value would turn up in other places by chance.
_MIN_REPEATED_LENGTH = 4
_LOWEST_TAG = 100_000_000


class Masks:
    """The rules of one run, and the values that it has seen.

    Each value has a random tag, which is the same in all of a run's records. So a value that one
    request sent can be put back into the reply to another, as where a server keeps the history.
    """

    def __init__(self, rules: Sequence[Rule] = ()) -> None:
        self.rules = rules
        self.stand_ins: set[str] = set()
        """The kinds of value for which replay has, or will have, nothing real."""
        self._tags: dict[str, int] = {}
        self._values: dict[int, str] = {}

    def tag_of(self, value: str) -> int:
        if value not in self._tags:
            self.learn(_LOWEST_TAG + secrets.randbelow(9 * _LOWEST_TAG), value)
        return self._tags[value]

    def value_of(self, kind: str, tag: int) -> str:
        if tag not in self._values:
            self.learn(tag, stand_in(kind, tag))
            self.stand_ins.update({kind} - _KNOWN_ON_REPLAY)
        return self._values[tag]

    def learn(self, tag: int, value: str) -> None:
        self._tags[value], self._values[tag] = tag, value

    def has_seen(self, value: str) -> bool:
        return value in self._tags

    def warning(self, *, is_replay: bool) -> str | None:
        """Return a warning if a reply had masked values that no request can restore."""
        if not self.stand_ins:
            return None
        kinds = ", ".join(sorted(self.stand_ins))
        outcome = "It got stand-ins" if is_replay else "Replay will give stand-ins"
        return f"A reply had masked values that no request had ({kinds}). {outcome} for them."


class Masker:
    """Masks one request and its reply. `keys` are masked whatever the rules.

    The request's values are numbered from 1 in the order they come, so that it fits any request
    with other values in the same places. A value that only the reply has is numbered by its tag.
    With a `reach` of `strings`, it masks as it did for the oldest records, to find those.
    """

    def __init__(self, masks: Masks, keys: Iterable[str | None], reach: Reach = "values") -> None:
        self.stand_ins = masks.stand_ins
        self._reach = reach
        self._masks = masks
        self._keys = real_keys(keys)
        self._counts: Counter[str] = Counter()
        self._placeholders: dict[str, list[str]] = {}
        self._echoes: Counter[str] = Counter()
        self._values: dict[str, str] = {}
        self._repeated: set[str] = set()

    def mask_request(self, body: str) -> str:
        return self._mask(body, self._numbered, is_stream=False)

    def mask_reply(self, body: str, *, is_stream: bool = False) -> str:
        return self._mask(body, self._tagged, is_stream=is_stream)

    def mask_text(self, text: str) -> str:
        """Mask all of a plain text, even where it looks like a protocol's own fields."""
        [edits] = self._edits([text], self._numbered)
        return apply_edits(text, edits)

    def tags(self) -> dict[str, int]:
        """The tag of each placeholder in the request, to be stored with it."""
        known = self._values.items()
        return {name: self._masks.tag_of(v) for name, v in known if not name.startswith("<key")}

    def add_keys(self, keys: Iterable[str]) -> None:
        """Mask these too, such as a token that the reply hands out."""
        self._keys = real_keys([*self._keys, *keys])

    def rename(self, own_names: Mapping[str, str]) -> None:
        """Adopt a record's placeholders. `own_names` maps each to this request's."""
        renamed = {
            name: self._values[own] for name, own in own_names.items() if own in self._values
        }
        self._values |= renamed

    def learn(self, tags: Mapping[str, int]) -> None:
        """Take the tags of the record that fits the request."""
        for name in tags.keys() & self._values.keys():
            self._masks.learn(tags[name], self._values[name])

    def restore(self, body: str, *, is_stream: bool = False) -> str:
        """Put the live request's values into a recorded reply."""
        if not PLACEHOLDER.search(body):
            return body
        strings = Strings(body, is_stream=is_stream, reach=self._reach)
        return strings.edited(list(self._restorations(text)) for text in strings.texts)

    def _restorations(self, text: str) -> Iterator[Edit]:
        for found in PLACEHOLDER.finditer(text):
            kind, number = found[1], int(found[2])
            if (value := self._values.get(found[0])) is None:
                if number < _LOWEST_TAG:
                    continue  # The model's own text.
                is_key = kind == "key" and self._keys
                value = self._keys[0] if is_key else self._masks.value_of(kind, number)
            yield Edit(*found.span(), json_text(value)[1:-1] if looks_like_json(text) else value)

    def _mask(self, body: str, name: Callable[[str, str], str], *, is_stream: bool) -> str:
        may_hold_key = is_stream or _MAY_HIDE_KEY.search(body) or any(self._find_keys(body))
        if not (self._masks.rules or may_hold_key):
            return body
        strings = Strings(body, is_stream=is_stream, reach=self._reach)
        return strings.edited(self._edits(strings.texts, name))

    def _edits(
        self, strings: Iterable[str], name: Callable[[str, str], str]
    ) -> Iterator[list[Edit]]:
        readings = [list(self._readings(text)) for text in strings]
        found = [[self._find(text) for text, _ in each] for each in readings]
        # A pattern may need context that an echo of its value lacks.
        for each, finds in zip(readings, found, strict=True):
            for (text, _), own in zip(each, finds, strict=True):
                self._repeated.update(text[f.start : f.end] for f in own if f.kind == CUSTOM)
        repeats = _literal_rule(v for v in self._repeated if len(v) >= _MIN_REPEATED_LENGTH)
        for each, finds in zip(readings, found, strict=True):
            values: dict[Found, str] = {}
            for (text, place), own in zip(each, finds, strict=True):
                taken = list(values)
                for start, end, kind in _without_overlaps([*own, *repeats(text)]):
                    span = Found(place(start), place(end), kind)
                    if not _overlaps(taken, span):
                        values[span] = text[start:end]
                values = dict(sorted(values.items()))
            yield [Edit(at.start, at.end, name(at.kind, value)) for at, value in values.items()]

    def _readings(self, text: str) -> Iterator[tuple[str, Callable[[int], int]]]:
        """Yield a text with its escapes read, the deepest first, each with a map of its positions.

        JSON may stand anywhere in a prompt, and in other JSON. A backslash may also be a path's.
        """
        layers: list[tuple[str, Callable[[int], int]]] = [(text, lambda position: position)]
        is_json, is_oldest = looks_like_json(text), self._reach == "strings"
        max_escapings = int(is_json) if is_oldest else _MAX_ESCAPINGS
        while "\\" in layers[-1][0] and len(layers) <= max_escapings:
            inner, place = unescaped(layers[-1][0])
            layers.append((inner, partial(_composed, layers[-1][1], place)))
        if is_oldest:
            return iter(layers[-1:])
        return reversed(layers[1:] if is_json and len(layers) > 1 else layers)

    def _find(self, text: str) -> list[Found]:
        return [*self._find_keys(text), *(f for rule in self._masks.rules for f in rule(text))]

    def _find_keys(self, text: str) -> Iterator[Found]:
        for key in self._keys:
            start = -len(key)
            while (start := text.find(key, start + len(key))) >= 0:
                yield Found(start, start + len(key), "key")
        for pattern in _VENDORS_KEYS:
            yield from (Found(*key.span(), "key") for key in pattern.finditer(text))

    def _numbered(self, kind: str, value: str) -> str:
        if value in self._placeholders and kind not in _COUNTED_APART:
            return self._placeholders[value][0]
        self._counts[kind] += 1
        placeholder = f"<{kind}-{self._counts[kind]}>"
        self._values[placeholder] = value
        self._placeholders.setdefault(value, []).append(placeholder)
        return placeholder

    def _tagged(self, kind: str, value: str) -> str:
        if own := self._placeholders.get(value):
            # Equal times, as a start and an end, are taken to come back in the order they went.
            self._echoes[value] += 1
            return own[(self._echoes[value] - 1) % len(own)]
        if kind == "key":
            return f"<key-{_LOWEST_TAG}>"
        if not self._masks.has_seen(value):
            if kind == "time":  # Without its date it tells nothing, and no stand-in would be right.
                return value
            self.stand_ins.update({kind} - _KNOWN_ON_REPLAY)
        return f"<{kind}-{self._masks.tag_of(value)}>"


def _composed(outer: Callable[[int], int], inner: Callable[[int], int], position: int) -> int:
    return outer(inner(position))


def _overlaps(taken: list[Found], span: Found) -> bool:
    """Whether `span` overlaps any of `taken`, which are sorted and disjoint."""
    before = bisect_left(taken, span.end, key=lambda each: each.start) - 1
    return before >= 0 and taken[before].end > span.start


def _literal_rule(values: Iterable[str]) -> Rule:
    if not (listed := list(values)):
        return lambda _: ()
    import regex

    pattern = regex.compile(r"(?<!\w)\L<values>(?!\w)", values=listed, cache_pattern=False)
    return lambda text: (Found(*match.span(), CUSTOM) for match in pattern.finditer(text))


def _without_overlaps(found: list[Found]) -> list[Found]:
    """Join values that overlap, so that no part of either stays. The first and longest names it."""
    joined: list[Found] = []
    for each in sorted(found, key=lambda f: (f.start, -f.end)):
        if joined and each.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(each.end, joined[-1].end))
        else:
            joined.append(each)
    return joined
