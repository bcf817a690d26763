"""Keeping an examination's HTTP exchanges in a cassette, as the recorder keeps a program's."""

import re

from relaycli.conformance.replies.exchange import is_stream
from relaycli.core.digest import invocation_digest
from relaycli.core.inspection import HttpExchange
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.core.plumbing.text import timestamp
from relaycli.store.cassette import Cassette
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.labels import match_key, without_labels
from relaycli.store.masks.masker import Masker

_AFTER_EVENT = re.compile(r"(?<=\n\n)|(?<=\r\n\r\n)")
_VERSION_HEADER = "anthropic-version"


def record_exchange(cassette: Cassette, keys: list[str], exchange: HttpExchange) -> None:
    """Append an exchange with its secrets masked, unless no response came."""
    if not exchange.status:
        return
    masker = Masker(cassette.masks, keys)
    request = parse_json(masker.mask_request(json_text(_request(exchange))))
    digest = invocation_digest(request)
    record = RecordedExchange.encode(
        request,
        digest,
        _response(exchange, masker),
        cassette.matcher.count(match_key(request, digest)),
        at=timestamp(exchange.sent_at),
        latencyMs=round(exchange.seconds * 1000),
        tags=masker.tags(),
        masks=cassette.masks.names,
    )
    cassette.append(record)


def _request(exchange: HttpExchange) -> JsonObject:
    request: JsonObject = {"vendor": "openai", "method": "POST", "path": exchange.route}
    if _VERSION_HEADER in exchange.headers:
        request["vendor"] = "anthropic"
        request["headers"] = {_VERSION_HEADER: exchange.headers[_VERSION_HEADER]}
    return without_labels(request | {"json": exchange.body})


def _response(exchange: HttpExchange, masker: Masker) -> JsonObject:
    content_type = exchange.response_headers.get("content-type", "")
    headers = {"content-type": content_type} if content_type.isprintable() else {}
    response: JsonObject = {"status": exchange.status, "headers": headers}
    text = exchange.content.decode(errors="surrogateescape")
    if is_stream(exchange):
        events = _AFTER_EVENT.split(masker.mask_reply(text, is_stream=True))
        response["events"] = list(filter(None, events))
    else:
        response["text"] = masker.mask_reply(text)
    if not exchange.is_whole:
        response["cut"] = True
    return response
