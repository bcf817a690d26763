"""The outcomes of a physical batch, one for each request."""

from typing import Literal

from relaycli.core.codes import ModelInvocationErrorCode
from relaycli.core.json_model import JsonModel
from relaycli.core.types import ModelInvocationResult


class ModelInvocationFailure(JsonModel):
    """Why one item of a batch failed. It holds none of the request."""

    code: ModelInvocationErrorCode
    message: str
    retryable: bool


class FulfilledOutcome(JsonModel):
    """An item of a physical batch that was answered."""

    status: Literal["fulfilled"] = "fulfilled"
    value: ModelInvocationResult


class RejectedOutcome(JsonModel):
    """An item of a physical batch that failed."""

    status: Literal["rejected"] = "rejected"
    reason: ModelInvocationFailure


ModelBatchInvocationOutcome = FulfilledOutcome | RejectedOutcome
