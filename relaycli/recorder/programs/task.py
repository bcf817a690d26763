"""The task of a recipe that is a program."""

import shlex
import shutil
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import anyio

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import (
    IncompleteAnswerError,
    ModelInvocationError,
    ReplayMissError,
    RequestCancelledError,
    UsageError,
)
from relaycli.core.events import Charge, Event, Events, Sending
from relaycli.core.file_part import FilePart
from relaycli.core.plumbing.jsontext import JsonObject, parse_json, well_formed
from relaycli.core.plumbing.limits import MAX_PROCESS_OUTPUT_BYTES, in_mib
from relaycli.core.plumbing.process import FinishedProcess, OutputLimitError, run_process
from relaycli.core.plumbing.text import one_line
from relaycli.core.redaction import real_keys
from relaycli.core.runtime import CancelToken
from relaycli.core.schemas.answer import Answer, validated
from relaycli.core.types import ModelMessage
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult
from relaycli.recorder.background import NO_LOG
from relaycli.recorder.programs.pool import Pool, open_pool
from relaycli.recorder.programs.row_tape import RowTape
from relaycli.recorder.vendors import keys_in
from relaycli.runs.budget import Budget
from relaycli.runs.map import Map
from relaycli.runs.tasks.task import OpenTask, Preview, Setting, Statement, Task, Variables
from relaycli.store.masks.secret_shapes import without_secrets

_DEFAULT_JOBS = 4
_DEFAULT_TIMEOUT_MS = 600_000
_LAST_LINES_SHOWN, _LAST_CHARACTERS_SHOWN = 10, 2000


class ProgramTask(Task[str]):
    """Runs a command for each row, in its recipe's folder. An input is the text on its stdin."""

    target = "its own models"

    def __init__(self, job: Job, jobs: int | None = None) -> None:
        recipe, settings = job.recipe, job.recipe.settings
        assert settings.command
        self.job, self.command, self.name = job, settings.command, recipe.name
        defaults = {**settings.vars, **recipe.variables}
        self.variables = Variables(settings.variables, recipe.missing, defaults)
        self.json_schema, self.checks = job.json_schema, settings.checks
        self.setting = Setting(job.cassette, job.front_end, job.reader, job.files)
        self.concurrency = jobs or _DEFAULT_JOBS
        program = self.command[0]
        path = str(settings.folder.absolute() / program) if "/" in program else program
        if not shutil.which(path, path=job.front_end.environment.get("PATH")):
            raise UsageError(f"'{self.name}' cannot run {program}: it is missing or not executable")

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        if provider_batch:
            raise UsageError(advised(Advice.PROVIDER_BATCH, " takes no program, which cannot wait"))

    def bind(self, values: JsonObject, *files: FilePart) -> str:
        prompt = self.job.recipe.render(values, *files)
        if any(file.in_document != "optional" for file in prompt.files):
            raise UsageError(advised("A program gets text, and no file. Use ", Advice.AS_TEXT))
        return prompt.text

    def statement(self, given: str) -> Statement:
        return Statement(given)

    @asynccontextmanager
    async def open(
        self, rows: Map, source: Path | None, *, keeps_shortfalls: bool
    ) -> AsyncIterator["_OpenProgramTask"]:
        async with open_pool(self.job, self.concurrency) as pool:
            yield _OpenProgramTask(self, rows, pool)

    @asynccontextmanager
    async def preview(
        self, source: Path | None, kept_in: CassetteChoice | None, *, provider_batch: bool
    ) -> AsyncIterator["_ProgramPreview"]:
        yield _ProgramPreview(self.command)


class _OpenProgramTask(OpenTask[str]):
    def __init__(self, task: ProgramTask, rows: Map, pool: Pool) -> None:
        self._task, self._map, self._pool = task, rows, pool
        self._settings = task.job.recipe.settings

    def prepare(self, rows: Callable[[], Iterable[tuple[str, int]]], *, fresh: bool) -> None:
        self._pool.prepare(fresh=fresh)

    def expect_inputs(self, count: int, *, fresh: bool) -> None:
        self._pool.prepare(fresh=fresh)

    async def run(self, given: str, occurrence: int, stop: CancelToken) -> SendResult:
        async with self._pool.recorder_for(given, occurrence) as (recorder, tape):
            tape.events = Events(self._pass_on)
            started = time.monotonic()
            with self._map.call_options(stop).cancellable():
                ending = await self._run_process(given, recorder.variables, tape, stop)
            seconds = time.monotonic() - started
        for fault in tape.faults:
            self._map.events.notice(fault)
        if hosts := tape.connections.untouched:
            self._map.events.notice(f"Reached, and not recorded: {', '.join(hosts)}")
        try:
            if tape.misses:  # Even if the program ignored the error.
                raise ReplayMissError(tape.misses[0])
            if isinstance(ending, ModelInvocationError):
                raise ending
            answer = self._answer(ending.stdout.rstrip("\r\n"))
        except ModelInvocationError as error:
            error.replies = [step.reply for step in tape.steps]
            raise
        waited = sum(s.reply.latency_ms for s in tape.steps if not s.reply.replayed) / 1000
        return SendResult(
            messages=[ModelMessage(role="assistant", content=answer.text)],
            steps=tape.steps,
            text=answer.text,
            output=answer.value,
            program_seconds=max(seconds - waited, 0),
        )

    async def _run_process(
        self, given: str, variables: dict[str, str], tape: RowTape, stop: CancelToken
    ) -> FinishedProcess | ModelInvocationError:
        limit = (self._settings.timeout_ms or _DEFAULT_TIMEOUT_MS) / 1000
        stderr = bytearray()

        def may_spend() -> bool:
            if is_stopped := self._map.within_budget(stop).cancelled:
                stopping.cancel()
            return not is_stopped

        tape.may_spend = may_spend
        cause = f"ran past its timeout of {limit:g} s"
        with anyio.CancelScope() as stopping, anyio.move_on_after(limit):
            try:
                done = await run_process(
                    self._task.command,
                    stdin=well_formed(given).encode(),
                    cwd=self._settings.folder,
                    env={**self._pool.environment, **variables, **NO_LOG},
                    on_stderr=stderr.extend,
                )
            except OSError as error:
                cause = f"cannot be run: {error.strerror}"
            except OutputLimitError:
                cause = f"wrote more than {in_mib(MAX_PROCESS_OUTPUT_BYTES)}"
            else:
                if not (done.exit_code or stopping.cancel_called):
                    return done
                cause = f"exited with {done.exit_code}"
        if stopping.cancel_called:
            return RequestCancelledError()
        keys = real_keys(keys_in(self._pool.environment))
        said = without_secrets(stderr.decode(errors="replace"), keys)
        last_lines = said.strip()[-_LAST_CHARACTERS_SHOWN:].splitlines()[-_LAST_LINES_SHOWN:]
        message = "\n".join([f"{shlex.join(self._task.command)} {cause}", *last_lines])
        return ModelInvocationError("RUNTIME_FAILURE", message)

    def _answer(self, stdout: str) -> Answer:
        if not stdout.strip():
            raise IncompleteAnswerError("The program printed no answer")
        if (schema := self._task.job.options.schema) is None:
            return Answer(stdout)
        try:
            answer = validated(parse_json(stdout), schema)
        except ValueError:
            answer = Answer(stdout, faults=[f"it is not JSON: {one_line(stdout, 100)}"])
        if answer.faults:
            faults = "; ".join(answer.faults)
            raise IncompleteAnswerError(f"The program's answer does not fit the schema: {faults}")
        return answer

    def _pass_on(self, event: Event) -> None:
        if isinstance(event, Sending | Charge):
            self._map.events.emit(replace(event, recipe=self._task.name))


class _ProgramPreview(Preview[str]):
    is_complete = False
    cached = 0

    def __init__(self, command: list[str]) -> None:
        self._command = command

    def bill(self) -> Bill:
        return Bill()

    def describe(self, given: str, occurrence: int) -> JsonObject:
        return {"command": self._command, "stdin": given}

    def warnings(self) -> Iterator[str]:
        return iter(())
