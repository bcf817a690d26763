"""The task of a recipe that is a program."""

import shlex
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial

import anyio

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import (
    IncompleteAnswerError,
    ModelInvocationError,
    RelayError,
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
from relaycli.core.schemas.answer import Answer, validated
from relaycli.core.system.programs import find_program, has_folder
from relaycli.core.types import ModelMessage
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult
from relaycli.recorder.background import NO_LOG, Recorder
from relaycli.recorder.programs.pool import Pool, open_pool
from relaycli.recorder.programs.row_tape import RowTape
from relaycli.recorder.vendors import keys_in
from relaycli.runs.ask import Ask
from relaycli.runs.budget import Budget
from relaycli.runs.tasks.task import Task
from relaycli.store.masks.secret_shapes import without_secrets

_DEFAULT_JOBS = 4
_DEFAULT_TIMEOUT_MS = 600_000
_LAST_LINES_SHOWN, _LAST_CHARACTERS_SHOWN = 10, 2000


class ProgramTask(Task[str]):
    """Runs a command for each row, in its recipe's folder. An input is the text on its stdin."""

    def __init__(self, job: Job, jobs: int | None = None) -> None:
        super().__init__(job)
        self._settings = settings = job.recipe.settings
        assert settings.command
        self.command = settings.command
        self.target, self.jobs = "its own models", []
        self.concurrency = jobs or _DEFAULT_JOBS
        self._pool: Pool | None = None
        program = self.command[0]
        path = str(settings.folder.absolute() / program) if has_folder(program) else program
        if not find_program(path, job.front_end.environment.get("PATH")):
            raise UsageError(f"'{self.name}' cannot run {program}: it is missing or not executable")

    def require_support(self, budget: Budget, *, provider_batch: bool) -> None:
        if provider_batch:
            raise UsageError(advised(Advice.PROVIDER_BATCH, " takes no program, which cannot wait"))

    def bind(self, values: JsonObject, *files: FilePart) -> str:
        prompt = self.job.recipe.render(values, *files)
        if any(file.in_document != "optional" for file in prompt.files):
            raise UsageError(advised("A program gets text, and no file. Use ", Advice.AS_TEXT))
        return prompt.text

    async def start(self, resources: AsyncExitStack) -> None:
        self._pool = await resources.enter_async_context(open_pool(self.job, self.concurrency))

    async def run(self, given: str, ask: Ask) -> SendResult:
        shown, key = {"command": self.command, "stdin": given}, ("program's lock", given)
        async with ask.claim(shown, key) as claim:
            assert self._pool
            async with self._pool.recorder_for(given, claim) as (recorder, tape):
                tape.events = Events(partial(self._pass_on, ask))
                tape.takes_cut_replies |= self.job.options.allow_partial
                started = time.monotonic()
                with claim.options.cancellable():
                    ending = await self._run_process(given, recorder, tape)
                seconds = time.monotonic() - started
        if tape.write_error:
            raise tape.write_error
        strays = tape.connections.strays
        if strays and self.job.cassette.path:
            raise RelayError(strays[0])
        for notice in (*tape.faults, *tape.connections.warnings()):
            ask.asker.events.notice(notice)
        if recorder.guard.warning and tape.is_replay:
            ask.asker.events.notice(recorder.guard.warning)
        if hosts := tape.connections.untouched:
            ask.asker.events.notice(f"Reached, and not recorded: {', '.join(hosts)}")
        try:
            answer = self._answer_of(ending, tape)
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

    def _answer_of(self, ending: FinishedProcess | ModelInvocationError, tape: RowTape) -> Answer:
        if tape.misses:  # Even if the program ignored the error.
            raise ReplayMissError(tape.misses[0])
        if isinstance(ending, RequestCancelledError):
            raise ending
        if tape.outage:  # Whatever it made of that, a rerun may give the real answer.
            raise tape.outage
        if isinstance(ending, ModelInvocationError):
            raise ending
        if tape.steps and tape.steps[-1].reply.cut and not self.job.options.allow_partial:
            reason = tape.steps[-1].reply.stop_reason
            raise IncompleteAnswerError(
                f"The program's last reply was cut short (stop reason: {reason})"
            )
        return self._answer(ending.stdout.rstrip("\r\n"))

    async def _run_process(
        self, given: str, recorder: Recorder, tape: RowTape
    ) -> FinishedProcess | ModelInvocationError:
        limit = (self._settings.timeout_ms or _DEFAULT_TIMEOUT_MS) / 1000
        environment, stderr = self.job.front_end.environment, bytearray()
        run = partial(
            run_process,
            self.command,
            stdin=well_formed(given).encode(),
            cwd=self._settings.folder,
            env={**environment, **recorder.variables, **NO_LOG},
            on_stderr=stderr.extend,
        )
        cause = f"ran past its timeout of {limit:g} s"
        with anyio.CancelScope() as stopping, anyio.move_on_after(limit):
            tape.on_stopped = stopping.cancel
            try:
                done = await recorder.guard.run(run)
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
        keys = real_keys(keys_in(environment))
        said = without_secrets(stderr.decode(errors="replace"), keys)
        last_lines = said.strip()[-_LAST_CHARACTERS_SHOWN:].splitlines()[-_LAST_LINES_SHOWN:]
        message = "\n".join([f"{shlex.join(self.command)} {cause}", *last_lines])
        return ModelInvocationError("RUNTIME_FAILURE", message)

    def _answer(self, stdout: str) -> Answer:
        if not stdout.strip():
            raise IncompleteAnswerError("The program printed no answer")
        schema = self.job.options.schema
        if schema is None:
            return Answer(stdout)
        try:
            answer = validated(parse_json(stdout), schema)
        except ValueError:
            answer = Answer(stdout, faults=[f"it is not JSON: {one_line(stdout, 100)}"])
        if answer.faults:
            faults = "; ".join(answer.faults)
            raise IncompleteAnswerError(f"The program's answer does not match the schema: {faults}")
        return answer

    def _pass_on(self, ask: Ask, event: Event) -> None:
        if isinstance(event, Sending | Charge):
            ask.asker.events.emit(replace(event, recipe=self.name))
