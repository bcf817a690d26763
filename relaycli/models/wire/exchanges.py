"""Reading a recorded HTTP exchange as a conversation, where its route has one."""

import re
from collections.abc import Callable
from typing import NamedTuple

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject, parse_json
from relaycli.core.runtime import DEFAULT_OPTIONS
from relaycli.core.stop_reasons import NO_ENDING
from relaycli.core.types import ModelInvocationResult
from relaycli.models.wire import converse, gemini, ollama
from relaycli.models.wire.chat import END_MARKER
from relaycli.models.wire.chat import server as chat_server
from relaycli.models.wire.chat.reader import ChatCompletionReader
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.events import EventParser
from relaycli.models.wire.hosts import model_host
from relaycli.models.wire.messages import server as messages_server
from relaycli.models.wire.messages.reader import MessageReader
from relaycli.models.wire.reading import ReplyReader
from relaycli.models.wire.responses import requests as responses_requests
from relaycli.models.wire.responses.reader import ResponseReader
from relaycli.models.wire.serving import ClientRequest, RequestReader


class ConversationFormat(NamedTuple):
    """How the two halves of an exchange are read."""

    read_request: Callable[[object, RequestReader], ClientRequest]
    reply_reader: type[ReplyReader]


_MESSAGES = ConversationFormat(messages_server.read_request, MessageReader)
_FORMAT_OF_PATH_END = {
    "/chat/completions": ConversationFormat(chat_server.read_request, ChatCompletionReader),
    "/responses": ConversationFormat(responses_requests.read_request, ResponseReader),
    "/messages": _MESSAGES,
    "(?<!batchG)enerateContent": ConversationFormat(gemini.read_request, gemini.ContentReader),
    "/converse(-stream)?": ConversationFormat(converse.read_request, converse.ConverseReader),
    "/api/(chat|generate)": ConversationFormat(ollama.read_request, ollama.OllamaReader),
}


def conversation_format(request: JsonObject) -> ConversationFormat | None:
    """The format of a request that asks a model for the next message."""
    path, body = str(request.get("path")), request.get("json")
    if request.get("method") != "POST" or "/threads/" in path or not isinstance(body, dict):
        return None
    if "anthropic_version" in body and "messages" in body:  # Claude, on Bedrock or on Vertex.
        return _MESSAGES
    # Another service may have a route of the same name.
    is_for_model = "model" in body or re.search("[mM]odels?/|/deployments/", path)
    formats = (each for end, each in _FORMAT_OF_PATH_END.items() if re.search(f"{end}$", path))
    return next(formats, None) if is_for_model else None


def provider_of(request: JsonObject, server: str = "") -> str:
    """Name who was asked: a provider that relay knows, or else the host."""
    vendor = str(request.get("vendor"))
    if known := model_host(server or vendor):
        return known.name
    return "google" if vendor == "gemini" else vendor


def read_reply(reader: ReplyReader, response: JsonObject) -> ModelInvocationResult:
    """Read a stored response. Raises `ModelInvocationError` for a failure, or `ValueError`."""
    if "events" not in response:
        reader.read_reply(parse_json(response.get("text", "")))
        return reader.result(0)
    if "".join(response["events"][:1]).startswith("{"):  # A line of JSON for each event.
        for line in filter(str.strip, response["events"]):
            reader.read_event(parse_json(line))
        return reader.result(0)
    parser = EventParser()
    stream = "".join(response["events"]).encode(errors="replace")
    events = list(parser.feed(stream))
    if not response.get("cut"):
        events += parser.close()
    for event in events:
        if event.data.strip() == END_MARKER:
            reader.read_end_marker()
        elif event.name == "error":
            raise provider_error(parse_json(event.data))
        elif event.name != "ping":
            reader.read_event(parse_json(event.data))
    return reader.result(0)


def has_failed(request: JsonObject, response: JsonObject) -> bool:
    """Whether a model's reply came with a good status, but holds an error or never ends."""
    if response["status"] != 200 or not (known := conversation_format(request)):
        return False
    try:
        reply = read_reply(known.reply_reader("", "", DEFAULT_OPTIONS), response)
    except (ModelInvocationError, ValueError):
        return True
    return reply.stop_reason == NO_ENDING
