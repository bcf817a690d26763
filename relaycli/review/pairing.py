"""Pairing the calls of two recordings by their place in their conversation."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from itertools import product, zip_longest
from typing import NamedTuple

from relaycli.review.calls import RecordedCall, RecordedCalls
from relaycli.review.conversations import Conversations
from relaycli.store.records import recorded_result

_MAX_PAIRS_SCORED = 250_000
_MIN_SIMILARITY = 0.5


class CallPair(NamedTuple):
    """The same call in two recordings. One that was added or removed lacks a side."""

    old: RecordedCall | None
    new: RecordedCall | None
    step: int | None = None
    is_stale: bool = False
    """Whether `old` is still in the new recording too, since that was not pruned."""


class _Conversation:
    """One conversation's calls. They are read on demand, to save memory."""

    def __init__(self, calls: RecordedCalls, first: RecordedCall) -> None:
        self.indexes: list[int] = []
        self.request = first.key
        self.question = hash(first.prompt)
        self._calls = calls

    def __iter__(self) -> Iterator[RecordedCall]:
        return (self._calls[index] for index in self.indexes)

    def words(self) -> set[str]:
        return set(next(iter(self)).request().prompt_text.split())


_Pairs = list[tuple[_Conversation, _Conversation]]


def pairs_by_step(old_calls: RecordedCalls, new_calls: RecordedCalls) -> Iterator[CallPair]:
    """Pair conversations by how they begin, and then their steps in order."""
    old, new = _conversations(old_calls), _conversations(new_calls)
    same = _take_equal(old, new, lambda each: each.request)
    edited = _take_equal(old, new, lambda each: each.question) + _take_similar(old, new, 0)
    # Recording appends, so the record that an edited call replaces may still be there.
    kept = [first for first, _ in same]
    replaced = _take_equal(kept, new, lambda each: each.question)
    replaced += _take_similar(kept, new, _MIN_SIMILARITY)
    unchanged = set(kept)
    for pair in [pair for pair in same if pair[0] in unchanged] + edited:
        yield from _steps(*pair, is_stale=False)
    for pair in replaced:
        yield from _steps(*pair, is_stale=True)
    yield from (CallPair(call, None, at) for each in old for at, call in enumerate(each))
    yield from (CallPair(None, call, at) for each in new for at, call in enumerate(each))


def _steps(old: _Conversation, new: _Conversation, *, is_stale: bool) -> Iterator[CallPair]:
    for step, (old_call, new_call) in enumerate(zip_longest(old, new)):
        yield CallPair(old_call, new_call, step, is_stale)


def _conversations(calls: RecordedCalls) -> list[_Conversation]:
    latest = {call.key: index for index, call in enumerate(calls)}
    placed, found = Conversations(), list[_Conversation]()
    for index in sorted(latest.values()):
        call = calls[index]
        position = placed.place(call.request(), recorded_result(call.record))
        if not position.step:
            found.append(_Conversation(calls, call))
        found[position.conversation].indexes.append(index)
    return found


def _take_equal(
    old: list[_Conversation], new: list[_Conversation], key: Callable[[_Conversation], Hashable]
) -> _Pairs:
    """Pair conversations with equal keys, and remove them from both lists."""
    waiting: defaultdict[Hashable, deque[_Conversation]] = defaultdict(deque)
    for each in new:
        waiting[key(each)].append(each)
    pairs = [(each, waiting[key(each)].popleft()) for each in old if waiting[key(each)]]
    return _remove_paired(pairs, old, new)


def _take_similar(old: list[_Conversation], new: list[_Conversation], minimum: float) -> _Pairs:
    """Like `_take_equal`, by the Jaccard similarity of words. With too many to score, by order."""
    if not (old and new) or len(old) * len(new) > _MAX_PAIRS_SCORED:
        return [] if minimum else _remove_paired(list(zip(old, new, strict=False)), old, new)
    words = {each: each.words() for each in (*old, *new)}

    def similarity(pair: tuple[_Conversation, _Conversation]) -> float:
        first, second = words[pair[0]], words[pair[1]]
        shared = len(first & second)
        return shared / max(len(first) + len(second) - shared, 1)

    pairs, used = [], set[_Conversation]()
    for pair in sorted(product(old, new), key=similarity, reverse=True):
        if used.isdisjoint(pair) and similarity(pair) >= minimum:
            pairs.append(pair)
            used.update(pair)
    return _remove_paired(pairs, old, new)


def _remove_paired(pairs: _Pairs, *sides: list[_Conversation]) -> _Pairs:
    paired = {each for pair in pairs for each in pair}
    for side in sides:
        side[:] = [each for each in side if each not in paired]
    return pairs
