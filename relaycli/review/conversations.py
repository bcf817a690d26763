"""Grouping calls into conversations, by finding which call continues which."""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult, ModelMessage


class Position(NamedTuple):
    """A call's conversation and its step in it, both from 0."""

    conversation: int
    step: int


class _End(NamedTuple):
    """A call that a later one may continue."""

    position: Position
    reply_key: int


class Conversations:
    """Assigns calls to conversations, in recorded order. Conversations may be interleaved."""

    def __init__(self) -> None:
        self._ends: defaultdict[Hashable, list[_End]] = defaultdict(list)
        """By what a continuation would hold: a hash of the history, or a tool call's id."""
        self._lengths: list[int] = []

    def place(
        self, request: ModelInvocationRequest, reply: ModelInvocationResult | None
    ) -> Position:
        """Return the next call's position. With no `reply` it failed, and a retry may follow."""
        # An agent may rewrite its system prompt at each step.
        messages = [message for message in request.messages if message.role != "system"]
        keys = tuple(map(_key, messages))
        start = first_new(messages)
        retry_link = ("retry", hash(keys))
        links: list[Hashable] = [retry_link]
        if start:
            links.append(hash(keys[: start - 1]))
        # A provider that keeps the history is sent only the results, and a client may trim it.
        links += [result.id for message in messages[start:] for result in message.tool_results]
        if previous := self._previous(links, keys[start - 1] if start else 0):
            position = Position(previous.conversation, previous.step + 1)
            self._lengths[position.conversation] += 1
        else:
            position = Position(len(self._lengths), 0)
            self._lengths.append(1)
        if reply:
            for link in [hash(keys), *(call.id for call in reply.tool_calls)]:
                self._ends[link].append(_End(position, _key(reply.to_message())))
        else:
            self._ends[retry_link].append(_End(position, 0))
        return position

    def _previous(self, links: list[Hashable], reply_key: int) -> Position | None:
        """Find a linked call that is last in its conversation, preferring one with this reply."""
        for link in links:
            ends = self._ends.get(link, [])
            ends[:] = [end for end in ends if self._is_last(end.position)]
            if ends:
                return next((end for end in ends if end.reply_key == reply_key), ends[-1]).position
        return None

    def _is_last(self, position: Position) -> bool:
        return position.step + 1 == self._lengths[position.conversation]


def first_new(messages: list[ModelMessage]) -> int:
    """Return the index of the first message after the model last spoke."""
    spoken = [at for at, message in enumerate(messages) if message.role == "assistant"]
    return spoken[-1] + 1 if spoken else 0


def _key(message: ModelMessage) -> int:
    calls = [(call.name, call.input) for call in message.tool_calls]
    results = [result.output for result in message.tool_results]
    return hash((message.role, message.shown.strip(), repr(calls), repr(results)))
