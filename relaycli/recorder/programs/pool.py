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
from relaycli.engine.front_end import CassetteChoice
from relaycli.engine.job import Job
from relaycli.recorder.app import PassThrough
from relaycli.recorder.background import Recorder
from relaycli.recorder.programs.row_tape import RowTape
from relaycli.recorder.survey import Survey
from relaycli.recorder.upstream import Providers
from relaycli.store.cache import cache_root, require_writable_cache, row_path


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
        self._forgotten: set[str] | None = None

    def prepare(self, *, fresh: bool) -> None:
        """Fail now if calls could not be kept. With `fresh`, each row forgets its earlier ones."""
        self._forgotten = set() if fresh else None
        if not self._cassette:
            require_writable_cache()

    @asynccontextmanager
    async def recorder_for(
        self, stdin: str, occurrence: int
    ) -> AsyncIterator[tuple[Recorder, RowTape]]:
        """Wait for a free recorder, and put a row's tape in it. Calls in flight are waited for."""
        async with self._slots:
            tape = self._tape_for(stdin, occurrence)
            if self._idle:
                recorder = self._idle.pop()
                recorder.application.tape = tape
            else:
                application = PassThrough(self.providers, tape)
                recorder = self._resources.enter_context(Recorder(application, self.environment))
                await self._tasks.start(recorder.serve)
            try:
                yield recorder, tape
                await tape.finish(GRACE_SECONDS)
            finally:
                with anyio.CancelScope(shield=True):
                    await tape.finish(0)
                self._idle.append(recorder)

    def _tape_for(self, stdin: str, occurrence: int) -> RowTape:
        job, cassette = self._job, self._cassette
        if cassette:
            choice = CassetteChoice.from_options(cassette=cassette)
            tape = RowTape(choice, job.front_end, self._settings, self._claims, self._survey)
            tape.repeat = occurrence
            return tape
        # The command is not in the key, so a new version pays only for the calls that changed.
        servers = [url_for_display(server.url) for server in self.providers.servers.values()]
        path = row_path(cache_root(), "program", servers, stdin, occurrence)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if self._forgotten is not None and path.stem not in self._forgotten:
            self._forgotten.add(path.stem)
            path.unlink(missing_ok=True)
        return RowTape(
            CassetteChoice().at(path, "auto"), job.front_end, self._settings, self._claims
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
