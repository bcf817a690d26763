"""The pool of recorders for a program's rows, and the cassette that each row gets."""

from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import TaskGroup

from relaycli.core.plumbing.limits import GRACE_SECONDS
from relaycli.core.plumbing.tasks import background_tasks
from relaycli.core.plumbing.urls import url_for_display
from relaycli.core.system.files import remove
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job
from relaycli.recorder.app import PassThrough
from relaycli.recorder.background import Recorder
from relaycli.recorder.programs.row_tape import RowTape
from relaycli.recorder.survey import Survey
from relaycli.recorder.upstream import Providers
from relaycli.runs.ask import Claim
from relaycli.store.cache import cache_root, require_writable_cache, row_path
from relaycli.store.masks.calls import MaskedCall


class Pool:
    """A pool of recorders. Each serves one row at a time, so its requests belong to that row."""

    def __init__(self, job: Job, size: int, tasks: TaskGroup, resources: ExitStack) -> None:
        self.environment: Mapping[str, str] = job.front_end.environment
        self.providers = Providers(self.environment)
        self._job, self._tasks, self._resources = job, tasks, resources
        self._settings = job.config.recorder
        self._slots = anyio.Semaphore(size)
        self._idle: list[Recorder] = []
        self._claims = Path(resources.enter_context(TemporaryDirectory(prefix="relay-")))
        self._cassette = resources.enter_context(job.open_cassette(job.cassette))
        self._survey = Survey(self._cassette, self._settings.ignore) if self._cassette else None
        if not self._cassette:
            require_writable_cache()

    @asynccontextmanager
    async def recorder_for(
        self, stdin: str, claim: Claim
    ) -> AsyncIterator[tuple[Recorder, RowTape]]:
        """Wait for a free recorder, and put a row's tape in it. Calls in flight are waited for."""
        async with self._slots:
            tape = self._tape_for(stdin, claim)
            if self._idle:
                recorder = self._idle.pop()
                recorder.application.tape = tape
            else:
                application = PassThrough(self.providers, tape)
                recorder = self._resources.enter_context(Recorder(application, self.environment))
                await self._tasks.start(recorder.serve)
                if self._cassette:
                    recorder.start_guard()
            try:
                yield recorder, tape
                await tape.finish(GRACE_SECONDS)
            finally:
                with anyio.CancelScope(shield=True):
                    await tape.finish(0)
                self._idle.append(recorder)

    def _tape_for(self, stdin: str, claim: Claim) -> RowTape:
        front_end, cassette = self._job.front_end, self._cassette
        if cassette:
            choice = CassetteChoice.from_options(cassette=cassette)
            tape = RowTape(choice, front_end, self._settings, self._claims, claim, self._survey)
            # Rows that differ only in masked values still get their own calls.
            tape.repeat += MaskedCall(tape.masks, {"input": stdin}).variant
            return tape
        # The command is not in the key, so a new version pays only for the calls that changed.
        servers = [url_for_display(server.url) for server in self.providers.servers.values()]
        path = row_path(cache_root(), "program", servers, stdin, claim.occurrence)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if claim.is_fresh:
            remove(path)
        choice = CassetteChoice().at(path, "auto")
        return RowTape(
            choice, front_end, self._settings, self._claims, claim._replace(occurrence=0)
        )


@asynccontextmanager
async def open_pool(job: Job, size: int) -> AsyncIterator[Pool]:
    """Keep up to `size` recorders for the block. Each starts when it is first needed."""
    with ExitStack() as resources:
        async with background_tasks() as tasks:
            pool = Pool(job, size, tasks, resources)
            try:
                yield pool
            finally:
                with anyio.CancelScope(shield=True):
                    await pool.providers.aclose()
