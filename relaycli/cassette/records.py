"""Invocations as cassette lines, and back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from relaycli.cassette.file import SCHEMA_VERSION, Damage, Line, read_cassette
from relaycli.core.digest import invocation_digest
from relaycli.core.errors import CassetteError
from relaycli.core.types import (
    InvocationReplayRecord,
    ModelInvocationRequest,
    ModelInvocationResult,
    ProviderState,
)
from relaycli.plumbing.jsontext import JsonObject


def invocation_line(
    request: JsonObject,
    digest: str,
    result: ModelInvocationResult,
    fingerprint: str,
    occurrence: int,
) -> JsonObject:
    state = result.provider_state
    aside = {
        "id": result.record_id,
        "reasoning": result.reasoning,
        "providerState": state and {"provider": state.provider, "data": state.data},
    }
    relay = {"profile": result.profile or "", "fingerprint": fingerprint, "occurrence": occurrence}
    return {
        "schemaVersion": SCHEMA_VERSION,
        "requestDigest": digest,
        "request": request,
        "result": result.to_json(),
        "relay": relay | {name: value for name, value in aside.items() if value},
    }


def line_key(line: Line) -> tuple[Any, ...]:
    """What a line is a record of. Of the lines with one key, the last wins."""
    data = line.data
    if "requestDigest" in data:
        relay = data.get("relay", {})
        return data["requestDigest"], relay.get("fingerprint"), relay.get("occurrence", 0)
    match line.kind:
        case "tool-start" | "tool-outcome":
            return line.kind, str(data.get("invocation")), str(data.get("call"))
        case "tool-catalog":
            return line.kind, str(data.get("source"))
        case _:
            return line.kind, invocation_digest(data)


def record_id(line: Line) -> str:
    """What ties tool runs to an invocation. Other programs' records have no id of their own."""
    return str(line.relay.get("id") or invocation_digest(line.data))


def recorded_result(line: Line) -> ModelInvocationResult:
    """A verified line's result, with what relay keeps beside it."""
    relay = line.relay
    result = ModelInvocationResult.model_validate(line.data["result"])
    state = relay.get("providerState")
    return result.replace(
        replayed=True,
        profile=relay.get("profile"),
        reasoning=relay.get("reasoning", ""),
        provider_state=ProviderState(state["provider"], state["data"]) if state else None,
        record_id=record_id(line) if result.tool_calls else None,
    )


def fault(line: Line, *, reads_request: bool = False) -> str | None:
    """Why an invocation cannot be replayed, if it cannot. Replay needs only a request's digest."""
    data = line.data
    if invocation_digest(data["request"]) != data["requestDigest"]:
        return "the request does not match its digest; it was changed after it was recorded"
    try:
        # Not model_validate, whose own overhead shows in a file of 100,000 records.
        ModelInvocationResult.__pydantic_validator__.validate_python(data["result"])
        if reads_request:
            ModelInvocationRequest.model_validate(data["request"])
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    return None


def verified_lines(path: Path, *, reads_request: bool = True) -> Iterator[Line | Damage]:
    for line in read_cassette(path):
        reason = None
        if isinstance(line, Line) and line.kind == "invocation":
            reason = fault(line, reads_request=reads_request)
        yield Damage(line.number, reason) if reason else line


def sound_lines(path: Path) -> Iterator[Line]:
    """The verified lines of a cassette, without torn ones. Other damage is an error."""
    for line in verified_lines(path):
        if isinstance(line, Line):
            yield line
        elif not line.torn:
            raise CassetteError(line.describe(path))


def read_records(path: str | Path) -> list[InvocationReplayRecord]:
    """A cassette's invocations, for `ReplayModelRuntime`."""
    lines = (line for line in sound_lines(Path(path)) if line.kind == "invocation")
    return [InvocationReplayRecord.model_validate(line.data) for line in lines]
