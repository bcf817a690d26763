"""Checking one HTTP exchange: its framing, its shapes, and then what it holds."""

from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from relaycli.conformance.findings import quoted
from relaycli.conformance.replies import chat, defects, messages, responses
from relaycli.conformance.replies.content import Asked, check_content
from relaycli.conformance.replies.raw import NamedEvent, RawReply, Stream, part, string
from relaycli.conformance.replies.shapes import check_shape
from relaycli.core.inspection import HttpExchange
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.redaction import Redactor
from relaycli.models.wire import chat as chat_format
from relaycli.models.wire import messages as messages_format
from relaycli.models.wire import responses as responses_format
from relaycli.models.wire.events import BARE_JSON, Event, EventParser

_EVENT_STREAM = "text/event-stream"
_STARTS_OF_EVENTS = ("data:", "event:", ":")
# Other errors may well come from a proxy or a firewall.
_REJECTIONS = (400, 404, 422)


class _Format(Protocol):
    SHAPE: str

    def read_whole(self, body: JsonObject, reply: RawReply) -> None: ...

    def read_stream(self, stream: Stream, reply: RawReply) -> None: ...


_FORMATS: dict[str, _Format] = {
    chat_format.ROUTE: chat,
    responses_format.ROUTE: responses,
    messages_format.ROUTE: messages,
}


def check_exchange(exchange: HttpExchange, redactor: Redactor) -> RawReply:
    """Read a response with no repairs, and find what its format does not allow."""
    reply = RawReply()
    # Masked before any of it is cut for evidence, or half a key would survive.
    text = redactor.text(exchange.content.decode("utf-8-sig", "replace"))
    if exchange.status in _REJECTIONS and exchange.is_whole:
        _check_error(exchange.status, text, reply)
    elif 200 <= exchange.status < 300:
        _check_success(exchange, text, reply, redactor)
    distinct = {(each.defect, each.subject): each for each in reversed(reply.findings)}
    reply.findings = [finding.seen_in(exchange) for finding in reversed(distinct.values())]
    return reply


def is_stream(exchange: HttpExchange) -> bool:
    """Whether a response holds events, whatever its header says."""
    start = exchange.content[:100].decode("utf-8-sig", "replace").lstrip()
    is_labelled = _content_type(exchange) == _EVENT_STREAM
    return start.startswith(_STARTS_OF_EVENTS) or (is_labelled and not _is_json(exchange))


def _check_success(exchange: HttpExchange, text: str, reply: RawReply, redactor: Redactor) -> None:
    asked = Asked(exchange.body)
    if is_stream(exchange):
        is_complete = _read_stream(exchange, text, reply)
    else:
        is_complete = exchange.is_whole and _read_whole(exchange, text, reply)
    if not is_complete:
        return
    _check_framing(exchange, asked, reply)
    reply.text = redactor.text(reply.text)  # A key may have come in several pieces.
    for call in reply.calls:
        call.arguments = redactor.text(call.arguments)
    check_content(asked, reply)
    was_declined = _FORMATS[exchange.route] is chat and asked.streams and not _asks_usage(exchange)
    if reply.output_tokens is None and not was_declined:
        reply.note(defects.NO_USAGE, f"{asked.where}, the reply has no usage")
    if not reply.stop_reason:
        finding = defects.NO_STOP_REASON.found(f"{asked.where}, the reply gives no stop reason")
        # relay takes a stream's closing usage as the sign that it is whole.
        if asked.streams and not reply.output_tokens:
            finding = replace(finding, verdict="fail")
        reply.findings.append(finding)


def _read_whole(exchange: HttpExchange, text: str, reply: RawReply) -> bool:
    """Read a body. Return whether it is a reply, and not an error."""
    body = _object_in(text)
    if body is None:
        reply.note(defects.UNREADABLE, f"the body is {quoted(text)}")
        return False
    if body.get("error") and body.get("status") != "failed":
        evidence = f"an error came with the status {exchange.status}"
        reply.note(defects.ERROR_OFF_SHAPE, evidence, subject=evidence)
    if body.get("error"):
        return False
    form = _FORMATS[exchange.route]
    reply.findings += check_shape(body, form.SHAPE)
    form.read_whole(body, reply)
    return True


def _read_stream(exchange: HttpExchange, text: str, reply: RawReply) -> bool:
    """Read the events that came. Return whether they are all of a reply, with no error."""
    form = _FORMATS[exchange.route]
    events, has_end_marker = [], False
    for name, data in _events(text, exchange.is_whole, reply):
        event = _object_in(data)
        if data.strip() == chat_format.END_MARKER:
            has_end_marker = True
        elif name == "error" or (event and _is_error(event)):
            return False
        elif event is None and name != "ping":
            reply.note(defects.UNREADABLE, f"an event holds {quoted(data)}")
            return False
        elif event is not None:
            events.append(NamedEvent(name, event))
            reply.findings += check_shape(event, f"{form.SHAPE}-event")
    form.read_stream(Stream(events, exchange.is_whole, has_end_marker), reply)
    return exchange.is_whole


def _events(text: str, is_whole: bool, reply: RawReply) -> list[Event]:
    parser = EventParser()
    events = list(parser.feed(text.encode()))
    unended = list(parser.close()) if is_whole else []
    if any(event.name == BARE_JSON for event in [*events, *unended]):
        _note_framing(reply, "JSON stands in the stream with no `data:` before it")
    elif any(_object_in(event.data) for event in unended):
        _note_framing(reply, "the last event has no blank line after it")
    return events + unended


def _check_framing(exchange: HttpExchange, asked: Asked, reply: RawReply) -> None:
    streams, label = is_stream(exchange), _content_type(exchange)
    if streams and not asked.streams:
        _note_framing(reply, "a stream came that was not asked for")
    elif asked.streams and not streams:
        _note_framing(reply, "a request for a stream got plain JSON")
    elif streams and label != _EVENT_STREAM:
        _note_framing(reply, f"a stream has the content type {quoted(label)}")
    elif not streams and not label.endswith("json"):
        _note_framing(reply, f"JSON has the content type {quoted(label)}")
    try:
        exchange.content.decode()
    except UnicodeDecodeError as error:
        reply.note(defects.UNREADABLE, f"{asked.where}, it is not UTF-8: {error.reason}")


def _check_error(status: int, text: str, reply: RawReply) -> None:
    if not string(part(_object_in(text), "error"), "message"):
        evidence = f"a {status} has no error.message, but {quoted(text)}"
        reply.note(defects.ERROR_OFF_SHAPE, evidence)


def _note_framing(reply: RawReply, evidence: str) -> None:
    reply.note(defects.WRONG_FRAMING, evidence, subject=evidence)


def _is_error(event: JsonObject) -> bool:
    return bool(event.get("error")) or event.get("type") in ("error", "response.failed")


def _asks_usage(exchange: HttpExchange) -> bool:
    return bool(part(exchange.body, "stream_options").get("include_usage"))


def _content_type(exchange: HttpExchange) -> str:
    return exchange.response_headers.get("content-type", "").partition(";")[0].strip().lower()


def _is_json(exchange: HttpExchange) -> bool:
    return _object_in(exchange.content.decode("utf-8-sig", "replace")) is not None


def _object_in(text: str) -> JsonObject | None:
    with suppress(ValueError):
        value = parse_json(text)
        if isinstance(value, dict):
            return value
    return None
