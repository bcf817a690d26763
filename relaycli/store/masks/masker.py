"""Putting placeholders in place of values, and values back in place of placeholders."""

import re
import secrets
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from relaycli.core.plumbing.jsontext import json_text
from relaycli.core.redaction import real_keys
from relaycli.store.masks.checks import key_check
from relaycli.store.masks.rules import (
    CUSTOM,
    KEY,
    Found,
    Rule,
    built_in_among,
    compile_rules,
    stand_in,
    without_overlaps,
)
from relaycli.store.masks.sealing import SEALED, SEALED_START, key_fault, seal, unseal
from relaycli.store.masks.secret_shapes import field_secrets, find_secrets
from relaycli.store.masks.strings import (
    Edit,
    Reach,
    Strings,
    apply_edits,
    looks_like_json,
    unescaped,
)
from relaycli.store.records import Record

PLACEHOLDER = re.compile(rf"<(cwd|home|tmp|email|uuid|date|time|{KEY}|{CUSTOM})-(\d{{1,9}})>")

_STORED_VALUE = re.compile(f"{PLACEHOLDER.pattern}|{SEALED.pattern}")
# A secret's stand-in is its placeholder, and may come back in the next request.
_STORED_KEY = re.compile(rf"<{KEY}-\d{{1,9}}>|{SEALED.pattern}")
# An escape may stand within a secret, or between it and the words that show it to be one.
_MAY_HIDE_KEY = re.compile(r"\\(?:u00[2-7]|/)")
_MAX_ESCAPINGS = 3
_WORD = re.compile(r"[A-Za-z_.-]{,24}")
# Give this a new name when a shape is added, so that older records are masked again.
_SECRETS = "secrets"
# Two values of these kinds are equal only by chance, so each gets a number of its own.
_COUNTED_APART = ("time", KEY)
_KNOWN_ON_REPLAY = frozenset({"cwd", "home"})
# A shorter value would turn up in other places by chance.
_MIN_REPEATED_LENGTH = 4
_LOWEST_TAG = 100_000_000
_OWN_CREDENTIAL = f"<{KEY}-{_LOWEST_TAG}>"


class Masks:
    """The rules and the known keys of one run, and the values that it has seen.

    Each value has a random tag, which is the same in all of a run's records. So a value that one
    request sent can be put back into the reply to another, as where a server keeps the history.
    """

    def __init__(self, rules: Sequence[str] = (), keys: Iterable[str | None] = ()) -> None:
        self.rules = compile_rules(rules)
        self.names = [*built_in_among(rules), _SECRETS]
        """What a record says it was masked with. A pattern may be private, and is not named."""
        self._has_patterns = not all(built_in_among([rule]) for rule in rules)
        self.keys = real_keys(keys)
        self.stand_ins: set[str] = set()
        """The kinds of value for which replay has, or will have, nothing real."""
        self._key_fault: str | None = None
        self._tags: dict[str, int] = {}
        self._values: dict[int, str] = {}

    def add_keys(self, keys: Iterable[str | None]) -> None:
        self.keys = real_keys([*self.keys, *keys])

    def add_built_in(self, names: Iterable[str]) -> bool:
        """Add the built-in rules among these. Return whether any is new."""
        new = [name for name in built_in_among(list(names)) if name not in self.names]
        self.rules = [*self.rules, *compile_rules(new)]
        self.names = [*new, *self.names]
        return bool(new)

    def were_applied_to(self, record: Record) -> bool:
        """Whether a record is known to have nothing left that these masks would find."""
        return not self._has_patterns and set(self.names) <= set(record.masks)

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

    def seal(self, secret: str) -> str:
        self._key_fault = key_fault()
        return seal(secret)

    def clear_warning(self) -> None:
        self.stand_ins.clear()
        self._key_fault = None

    def warning(self, *, is_replay: bool) -> str | None:
        """Return a warning if a reply had masked values that cannot be restored."""
        if self._key_fault:
            return (
                "A secret in a reply cannot be stored, so a rerun will pay for that call again."
                f" relay cannot keep the key that encrypts it in {self._key_fault}."
            )
        if not self.stand_ins:
            return None
        kinds = ", ".join(sorted(self.stand_ins))
        outcome = "It got stand-ins" if is_replay else "Replay will give stand-ins"
        return f"A reply had masked values that no request had ({kinds}). {outcome} for them."


class Masker:
    """Masks one request and its reply. Secrets are masked whatever the rules.

    The request's values are numbered from 1 in the order they come, so that it fits any request
    with other values in the same places. A value that only the reply has is numbered by its tag.
    A secret that only the reply has is sealed, unless it is one of the request's `credentials`.
    """

    def __init__(
        self, masks: Masks, credentials: Iterable[str | None] = (), reach: Reach = "values"
    ) -> None:
        self.stand_ins = masks.stand_ins
        self._reach = reach
        self._masks = masks
        self._rules = list(masks.rules)
        self._credentials = real_keys(credentials)
        self._keys = [*self._credentials, *masks.keys]
        self._counts: Counter[str] = Counter()
        self._placeholders: dict[str, list[str]] = {}
        self._echoes: Counter[str] = Counter()
        self._values: dict[str, str] = {}
        self._repeated: set[str] = set()
        self._is_remasking = False
        self._key_checks: dict[str, int] = {}

    @property
    def values(self) -> Mapping[str, str]:
        """The request's values, by their placeholders."""
        return self._values

    def take_as_masked(self, tags: Mapping[str, int]) -> None:
        """Get ready to mask a record once more. Its placeholders are numbered with the new ones."""
        self._rules.append(_find_placeholders)
        self._is_remasking = True
        for placeholder, tag in tags.items():
            if _STORED_KEY.fullmatch(placeholder):
                self._key_checks[placeholder] = tag
            else:
                self._masks.learn(tag, placeholder)

    def mask_request(self, body: str) -> str:
        return self._mask(body, self._numbered, is_stream=False)

    def mask_reply(self, body: str, *, is_stream: bool = False) -> str:
        return self._mask(body, self._tagged, is_stream=is_stream)

    def mask_text(self, text: str) -> str:
        """Mask all of a plain text, even where it looks like a protocol's own fields."""
        [edits] = self._edits([text], self._numbered)
        return apply_edits(text, edits)

    def has_secret(self, text: str) -> bool:
        """Whether a text holds one of the run's keys, or has the shape of a secret."""
        return any(find_secrets(text, self._masks.keys))

    def tags(self) -> dict[str, int]:
        """The tag of each placeholder in the request, to be stored with it.

        A secret has none, but a key that only its variable gave away has a check in its place.
        """
        tags = {}
        for name, value in self._values.items():
            if not _STORED_KEY.fullmatch(name):
                tags[name] = self._masks.tag_of(value)
            elif value in self._key_checks:
                tags[name] = self._key_checks[value]
            elif value in self._masks.keys and not any(find_secrets(value)):
                tags[name] = key_check(value)
        return tags

    def add_credentials(self, credentials: Iterable[str]) -> None:
        """Mask these too, such as a token that the reply hands out."""
        self._credentials = real_keys([*self._credentials, *credentials])
        self._keys = real_keys([*self._credentials, *self._keys])

    def rename(self, own_names: Mapping[str, str]) -> None:
        """Adopt a record's placeholders. `own_names` maps each to this request's."""
        renamed = {
            name: self._values[own] for name, own in own_names.items() if own in self._values
        }
        self._values |= renamed

    def learn(self, tags: Mapping[str, int]) -> None:
        """Take the tags of the record that fits the request."""
        for name in tags.keys() & self._values.keys():
            if not _STORED_KEY.fullmatch(name):
                self._masks.learn(tags[name], self._values[name])

    def restore(self, body: str, *, is_stream: bool = False) -> str:
        """Put the live request's values into a recorded reply."""
        if not _STORED_VALUE.search(body):
            return body
        strings = Strings(
            body, is_stream=is_stream, reach=self._reach, is_wanted=_STORED_VALUE.search
        )
        return strings.edited(list(self._restorations(text)) for text in strings.texts)

    def _restorations(self, text: str) -> Iterator[Edit]:
        for found in _STORED_VALUE.finditer(text):
            value = self._value_for(found[0])
            if value is None:
                continue
            yield Edit(*found.span(), json_text(value)[1:-1] if looks_like_json(text) else value)

    def _value_for(self, stored: str) -> str | None:
        """Return what a placeholder stands for, or `None` if it is the model's own text."""
        if stored in self._values:
            return self._values[stored]
        if stored == _OWN_CREDENTIAL:
            return self._credentials[0] if self._credentials else None
        if stored.startswith(SEALED_START):
            tag = _LOWEST_TAG + 1 + int(stored[-8:-1], 16)
            return unseal(stored) or self._masks.value_of(KEY, tag)
        kind, number = stored[1:-1].split("-")
        if int(number) < _LOWEST_TAG:
            return None
        return self._masks.value_of(kind, int(number))

    def _mask(self, body: str, name: Callable[[str, str], str], *, is_stream: bool) -> str:
        has_key = self._may_hold_key(body)
        if has_key:
            self._keys = real_keys([*self._keys, *field_secrets(body)])
        if not (self._rules or has_key or is_stream):
            return body
        is_wanted = self._is_key_in_format if has_key else None
        strings = Strings(body, is_stream=is_stream, reach=self._reach, is_wanted=is_wanted)
        # A stream may have cut a secret in two, so its texts are searched once they are joined.
        if is_stream and not (self._rules or self._may_hold_key("\n".join(strings.texts))):
            return body
        return strings.edited(self._edits(strings.texts, name))

    def _is_key_in_format(self, name: str) -> bool:
        """A variable such as SORT_KEY may hold a word that a format uses too."""
        return not _WORD.fullmatch(name) and self._may_hold_key(name)

    def _may_hold_key(self, text: str) -> bool:
        if _MAY_HIDE_KEY.search(text) or any(self._find_keys(text)):
            return True
        escaped_keys = (json_text(key)[1:-1] for key in self._keys if "\\" in key or '"' in key)
        return any(key in text for key in escaped_keys)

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
                for start, end, kind in without_overlaps([*own, *repeats(text)]):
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
        while "\\" in layers[-1][0] and len(layers) <= _MAX_ESCAPINGS:
            inner, place = unescaped(layers[-1][0])
            layers.append((inner, partial(_composed, layers[-1][1], place)))
        return reversed(layers[1:] if looks_like_json(text) and len(layers) > 1 else layers)

    def _find(self, text: str) -> list[Found]:
        return [*self._find_keys(text), *(f for rule in self._rules for f in rule(text))]

    def _find_keys(self, text: str) -> Iterator[Found]:
        yield from find_secrets(text, self._keys)
        for stored in _STORED_KEY.finditer(text):
            yield Found(*stored.span(), KEY)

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
        if _STORED_VALUE.fullmatch(value) and not self._is_misleading_quote(value):
            return value
        if kind == KEY:
            return _OWN_CREDENTIAL if value in self._credentials else self._masks.seal(value)
        if not self._masks.has_seen(value):
            if kind == "time":  # Without its date it tells nothing, and no stand-in would be right.
                return value
            self.stand_ins.update({kind} - _KNOWN_ON_REPLAY)
        return f"<{kind}-{self._masks.tag_of(value)}>"

    def _is_misleading_quote(self, text: str) -> bool:
        """Whether a fresh reply has a text that would be taken for a stored secret."""
        if self._is_remasking:
            return False
        return text.startswith(SEALED_START) or text == _OWN_CREDENTIAL or text in self._values


def _find_placeholders(text: str) -> Iterator[Found]:
    return (Found(*found.span(), found[1]) for found in PLACEHOLDER.finditer(text))


def _composed(outer: Callable[[int], int], inner: Callable[[int], int], position: int) -> int:
    return outer(inner(position))


def _overlaps(taken: list[Found], span: Found) -> bool:
    """Whether `span` overlaps any of `taken`, which are sorted and disjoint."""
    before = bisect_left(taken, span.end, key=lambda each: each.start) - 1
    return before >= 0 and taken[before].end > span.start


def _literal_rule(values: Iterable[str]) -> Rule:
    listed = list(values)
    if not listed:
        return lambda _: ()
    import regex

    pattern = regex.compile(r"(?<!\w)\L<values>(?!\w)", values=listed, cache_pattern=False)
    return lambda text: (Found(*match.span(), CUSTOM) for match in pattern.finditer(text))
