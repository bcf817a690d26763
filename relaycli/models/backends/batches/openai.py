"""OpenAI's Batch API."""

import math
import re
from contextlib import suppress
from typing import BinaryIO

from relaycli.core.errors import ModelInvocationError
from relaycli.core.plumbing.jsontext import JsonObject, json_bytes, parse_json
from relaycli.models.backends.batches.journal import Submission
from relaycli.models.backends.batches.service import (
    CANCELLED,
    EXPIRED,
    NO_RESULT,
    BatchService,
    BatchState,
    Unanswered,
    path_segment,
)
from relaycli.models.wire.errors import provider_error
from relaycli.models.wire.members import WireError, count, member

_NONCE = "relay_nonce"
_ENDED = {"completed": NO_RESULT, "expired": EXPIRED, "cancelled": CANCELLED}
_NOT_RUN = {"batch_expired": EXPIRED, "batch_cancelled": CANCELLED}
_MAX_REASONS = 3


class OpenAIBatches(BatchService):
    """Uploads a file, and makes a batch of it."""

    MAX_REQUESTS = 50_000
    MAX_BYTES = 200_000_000
    KEEPS_NONCE = True
    _PAGE_CURSOR = "after"

    def line(self, custom_id: str, route: str, body: bytes) -> bytes:
        head = json_bytes({"custom_id": custom_id, "method": "POST", "url": f"/v1{route}"})
        return b'%b,"body":%b}\n' % (head[:-1], body)

    async def prepare(self, lines: BinaryIO) -> str:
        lines.seek(0)
        files = {"file": ("relay.jsonl", lines, "application/jsonl")}
        return self._id(
            await self.api.call("POST", "/files", data={"purpose": "batch"}, files=files)
        )

    async def create(self, submission: Submission, lines: BinaryIO) -> str:
        batch = {
            "input_file_id": submission.ticket,
            "endpoint": f"/v1{submission.route}",
            "completion_window": "24h",
            "metadata": {_NONCE: submission.nonce},
        }
        return self._id(await self.api.call("POST", "/batches", content=json_bytes(batch)))

    def could_match(self, submission: Submission, listed: JsonObject) -> bool:
        return member(listed, "metadata", dict).get(_NONCE) == submission.nonce

    def read_state(self, batch: JsonObject) -> BatchState:
        status = member(batch, "status", str)
        if not status:
            raise WireError("the batch has no status")
        counts = member(batch, "request_counts", dict)
        done = (count(counts, "completed") or 0) + (count(counts, "failed") or 0)
        files = (member(batch, name, str) for name in ("output_file_id", "error_file_id"))
        paths = [f"/files/{path_segment(file)}/content" for file in files if file]
        if status != "failed":
            return BatchState(status in _ENDED, done, paths, _ENDED.get(status, NO_RESULT))
        errors = member(member(batch, "errors", dict), "data", list)
        reasons = list(dict.fromkeys(member(error, "message", str) for error in errors))
        message = " ".join(reasons[:_MAX_REASONS]) or "no reason given"
        if not any(member(error, "code", str) == "token_limit_exceeded" for error in errors):
            rejected = Unanswered("INVALID_REQUEST", f"the batch was rejected: {message}")
            return BatchState(True, done, paths, rejected)
        stated = re.search(r"Limit: (\d[\d,]*)", message)
        limit = int(stated[1].replace(",", "")) if stated else math.inf
        return BatchState(True, unanswered=Unanswered("RATE_LIMITED", message), queue_limit=limit)

    def read_result(self, result: JsonObject) -> object:
        response = member(result, "response", dict)
        body, status = response.get("body"), count(response, "status_code")
        if isinstance(body, str):  # ogx encodes it twice.
            with suppress(ValueError):
                body = parse_json(body)
        if status is not None and status >= 400:
            raise provider_error(body or result, status)
        if error := member(result, "error", dict):
            not_run = _NOT_RUN.get(str(error.get("code")))
            raise ModelInvocationError(*not_run) if not_run else provider_error(result)
        return body
