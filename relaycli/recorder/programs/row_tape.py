"""The tape of one row's run of a program."""

from collections.abc import Callable
from pathlib import Path

from relaycli.config.recording import RecorderSettings
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.engine.front_end import CassetteChoice, FrontEnd
from relaycli.engine.results import StepResult
from relaycli.models.wire.serving import ApiError
from relaycli.recorder.exchange_reading import read_exchange
from relaycli.recorder.requests import StoredRequest
from relaycli.recorder.shared_tape import SharedTape
from relaycli.recorder.survey import Survey
from relaycli.store.exchange_record import RecordedExchange


class RowTape(SharedTape):
    """Keeps the row's calls as steps, and lets none go live unless `may_spend` says so.

    Rows that share a cassette share its `survey`, so that it is read only once.
    """

    def __init__(
        self,
        choice: CassetteChoice,
        front_end: FrontEnd,
        settings: RecorderSettings,
        claims: Path,
        survey: Survey | None = None,
    ) -> None:
        super().__init__(choice, front_end, settings, claims)
        self.steps: list[StepResult] = []
        self.may_spend: Callable[[], bool] = lambda: True
        if survey:
            self._survey = survey

    def permit_live_request(self) -> None:
        if not self.may_spend():
            raise ApiError(402, "run_stopped", "relay's run has stopped, and makes no more calls")
        super().permit_live_request()

    def _note(
        self,
        request: StoredRequest,
        response: JsonObject,
        record: RecordedExchange,
        *,
        is_replayed: bool,
    ) -> None:
        exchange = read_exchange(RecordedExchange(record.data | {"response": response}))
        if exchange.is_model_call:
            reply = exchange.reply.replace(replayed=is_replayed)
            self.steps.append(StepResult(reply, is_of_program=True))

    def _unused(self) -> list[str]:
        return []  # The other records are other rows'.
