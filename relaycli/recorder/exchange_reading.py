"""A program's exchange in relay's own terms, so that it can be shown, priced and compared."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlencode

from relaycli.core.digest import invocation_digest
from relaycli.core.errors import ModelInvocationError
from relaycli.core.events import Charge
from relaycli.core.plumbing.jsontext import JsonObject, json_text, parse_json
from relaycli.core.plumbing.text import one_line
from relaycli.core.runtime import DEFAULT_OPTIONS
from relaycli.core.types import (
    JsonSchema,
    ModelInvocationRequest,
    ModelInvocationResult,
    ModelMessage,
    ModelUsage,
)
from relaycli.engine.pricing import Bill
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.exchanges import conversation_format, provider_of, read_reply
from relaycli.models.wire.members import count
from relaycli.models.wire.serving import RequestReader
from relaycli.models.wire.usage import reported_cost
from relaycli.store.diff import without_base64
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.labels import model_of

_UNBILLED_PATHS = re.compile(
    r"(/count_tokens|:countTokens|/input_tokens|:batchGenerateContent|/api/(show|pull))$"
)
_BODY_WIDTH = 200


@dataclass(frozen=True, slots=True)
class ShownRequest:
    """A request as messages. `lost` names what they do not carry."""

    request: ModelInvocationRequest
    schema: JsonSchema | None = None
    lost: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ReadExchange:
    """An exchange as a request and a reply. For a non-chat route, each is its shortened body."""

    record: RecordedExchange
    asked: ShownRequest
    reply: ModelInvocationResult
    failure: str = ""

    @property
    def is_model_call(self) -> bool:
        """Whether it is a billable request that succeeded."""
        return bool(self.charge and not self.charge.is_abandoned)

    @property
    def charge(self) -> Charge | None:
        record = self.record
        return charge_for(record.request_json, record.response_json, self.reply, self.failure)

    @property
    def bill(self) -> Bill:
        bill = Bill()
        if self.charge:
            bill.note(self.charge)
        return bill

    def summary(self) -> JsonObject:
        outcome = {"error": self.failure} if self.failure else {"result": self.reply.to_json()}
        head = {"requestDigest": self.record.digest, "route": self.record.route}
        return head | {"status": self.record.status} | outcome


def is_billable(request: JsonObject) -> bool:
    """Whether a program's request runs a model, unlike counting tokens or listing models."""
    return bool(model_of(request)) and not _UNBILLED_PATHS.search(str(request.get("path")))


def charge_for(
    request: JsonObject, response: JsonObject, reply: ModelInvocationResult, failure: str
) -> Charge | None:
    """Return what an exchange is billed as. One that began well and then failed is abandoned."""
    if not is_billable(request) or response["status"] >= 300:
        return None
    model = f"{reply.provider}:{reply.configured_model}"
    return Charge(model, "", reply, is_abandoned=bool(failure))


def blank_reply(request: JsonObject, server: str = "") -> ModelInvocationResult:
    """Return an empty reply from the model that a program's request is for."""
    provider = provider_of(request, server)
    return ModelInvocationResult(provider=provider, model=model_of(request), output_text="")


def read_exchange(record: RecordedExchange) -> ReadExchange:
    """Read a verified record, whatever its program sent and its provider answered."""
    request = record.request_json
    reply, failure = read_response(request, record.response_json, record.server)
    reply = reply.replace(latency_ms=record.latency_ms)
    return ReadExchange(record, _conversation(request), reply, failure)


def read_response(
    request: JsonObject, response: JsonObject, server: str = ""
) -> tuple[ModelInvocationResult, str]:
    """Return a stored response as a reply, and why it failed. That is empty if it did not."""
    blank = blank_reply(request, server)
    reply, failure = blank, _http_failure(response)
    if not failure:
        try:
            reply = _reply(request, response, blank)
        except ModelInvocationError as error:
            failure = error.message
    return reply.replace(configured_model=blank.model), failure


def _conversation(request: JsonObject) -> ShownRequest:
    if known := conversation_format(request):
        reader = RequestReader(lenient=True)
        with suppress(ValueError):
            asked = known.read_request(request.get("json"), reader)
            return ShownRequest(asked.request, asked.schema, reader.lost)
    query = f"?{urlencode(request['query'], doseq=True)}" if request.get("query") else ""
    body = next(
        (request[n] for n in ("json", "form", "text", "parts", "sha256") if n in request), ""
    )
    route = f"{request.get('method')} {request.get('path')}"
    text = f"{route}{query} {_shortened(body if isinstance(body, str) else json_text(body))}"
    message = ModelMessage(role="user", content=text.rstrip())
    return ShownRequest(ModelInvocationRequest(messages=[message]), lost=[route])


def _http_failure(response: JsonObject) -> str:
    status = response["status"]
    if status < 400:
        return "the connection was cut" if response.get("cut") else ""
    text = response.get("text", "")
    with suppress(ValueError):
        text = provider_error(parse_json(text), status).message
    return f"HTTP {status}: {one_line(text, _BODY_WIDTH)}"


def _reply(
    request: JsonObject, response: JsonObject, blank: ModelInvocationResult
) -> ModelInvocationResult:
    if known := conversation_format(request):
        with suppress(ValueError):
            reader = known.reply_reader(blank.provider, blank.model, DEFAULT_OPTIONS)
            reply = read_reply(reader, response)
            if reader.others and not (reply.output_text.strip() or reply.tool_calls):
                return reply.replace(output_text=f"[{', '.join(reader.others)}]")
            return reply
    if "base64" in response:
        kind = response["headers"].get("content-type", "bytes")
        return blank.replace(output_text=f"[{kind} {invocation_digest(response['base64'])[-8:]}]")
    text = response.get("text") or "".join(response.get("events", ()))
    return blank.replace(output_text=_shortened(text), usage=_usage(text))


def _usage(body: str) -> ModelUsage:
    """Read the usage from a non-chat response, such as an embedding or a transcription."""
    with suppress(ValueError):
        match parse_json(body):
            case {"usage": dict(usage)}:
                written = count(usage, "completion_tokens") or count(usage, "output_tokens")
                return ModelUsage(
                    input_tokens=count(usage, "prompt_tokens") or count(usage, "input_tokens"),
                    output_tokens=written or 0,
                    cost_usd=reported_cost(usage),
                )
            case {"usageMetadata": dict(usage)}:
                return ModelUsage(input_tokens=count(usage, "promptTokenCount"), output_tokens=0)
            case {"prompt_eval_count": _} as usage:
                return ModelUsage(input_tokens=count(usage, "prompt_eval_count"), output_tokens=0)
    return ModelUsage()


def _shortened(body: str) -> str:
    """Shorten a body to one line. If anything is cut, add a digest so that bodies stay distinct."""
    line = one_line(without_base64(body), _BODY_WIDTH)
    if line == " ".join(body.split()):
        return line
    return f"{line} [{hashlib.sha256(body.encode(errors='replace')).hexdigest()[:8]}]"
