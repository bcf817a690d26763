"""The tape of one row's run of a program."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus
from pathlib import Path

from relaycli.config.recording import RecorderSettings
from relaycli.core.errors import ModelInvocationError, RequestCancelledError
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.tasks import ignore
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.engine.results import StepResult
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.exchange_reading import is_billable, read_exchange
from relaycli.recorder.requests import StoredRequest
from relaycli.recorder.shared_tape import SharedTape
from relaycli.recorder.survey import Survey
from relaycli.runs.ask import Claim
from relaycli.store.exchange_record import RecordedExchange
from relaycli.store.masks.masker import Masks


class RowTape(SharedTape):
    """Keeps the row's calls as steps, and holds them to the rules of a prompt's calls.

    Rows that share a cassette share its `survey`, so that it is read only once.
    """

    def __init__(
        self,
        choice: CassetteChoice,
        front_end: FrontEnd,
        settings: RecorderSettings,
        claims: Path,
        claim: Claim,
        survey: Survey | None = None,
    ) -> None:
        super().__init__(choice, front_end, settings, claims)
        self.steps: list[StepResult] = []
        self.outage: ModelInvocationError | None = None
        """Why the last model call got no answer, if the server was at fault."""
        self.repeat = claim.occurrence
        self.takes_cut_replies = claim.keeps_shortfalls
        self.on_stopped: Callable[[], object] = ignore
        """Called when a request is refused, since the run has stopped or its budget is spent."""
        self._claim = claim
        if survey:
            self._survey = survey

    @asynccontextmanager
    async def live_request(self) -> AsyncIterator[None]:
        budget, options = self._claim.budget, self._claim.options
        async with super().live_request(), AsyncExitStack() as room:
            try:
                if self.write_error:
                    raise RequestCancelledError
                await room.enter_async_context(budget.room_for(0, None, options))
            except RequestCancelledError:
                self.on_stopped()
                message = "relay's run has stopped, and makes no more calls"
                raise ApiError(402, "run_stopped", message) from None
            try:
                yield
            except ApiError as error:
                if error.retryable:
                    self._note_outage(error.status, str(error))
                raise

    def is_good(self, record: RecordedExchange) -> bool:
        if not super().is_good(record):
            return False
        exchange = read_exchange(record)
        return self.takes_cut_replies or not (exchange.is_model_call and exchange.reply.cut)

    def look_again(self, request: StoredRequest, masks: Masks | None = None) -> bool:
        if self.is_replay and self.repeat != self._claim.occurrence:
            self.repeat = self._claim.occurrence  # An older record names no variant.
            super().look_again(request)
            return True
        return super().look_again(request)

    def _note(
        self,
        request: StoredRequest,
        response: JsonObject,
        record: RecordedExchange,
        *,
        is_replayed: bool,
    ) -> None:
        exchange = read_exchange(RecordedExchange(record.data | {"response": response}))
        if is_billable(request.json) and record.is_worth_asking_again:
            self._note_outage(record.status, exchange.failure or "its stream failed")
        elif exchange.is_model_call:
            self.outage = None
        if exchange.is_model_call:
            reply = exchange.reply.replace(replayed=is_replayed)
            self.steps.append(StepResult(reply, is_of_program=True))

    def _note_outage(self, status: int, cause: str) -> None:
        message = f"The program's last call got no answer: {cause}"
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            self.outage = ModelInvocationError("RATE_LIMITED", message)
        else:
            self.outage = ModelInvocationError("PROVIDER_UNAVAILABLE", message)

    def _unused(self) -> list[str]:
        return []  # The other records are other rows'.
