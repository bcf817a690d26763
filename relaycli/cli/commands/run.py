"""`relay run`"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from relaycli.cli.arguments import parse_options, read_stdin, refuse_file_name
from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.render.run import report_run, show_dry_run, show_run
from relaycli.cli.run_options import RecipeOptions
from relaycli.cli.shared_options import AsJson, Raw
from relaycli.cli.signals import run_async
from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult
from relaycli.files.documents.reading import DOCUMENT_SUFFIXES
from relaycli.project.keywords import RunOptions
from relaycli.project.project import Project
from relaycli.project.tasks import single_run
from relaycli.runs.batch.options import BatchOptions
from relaycli.runs.run import Run
from relaycli.runs.single import SingleRun

# A recipe that takes several turns for one input is cached and paced as a batch is.
_ALSO_FOR_ONE_ROW = ("fresh", "jobs", "wait", "html")
# A file with another ending, or none, is read as a recipe.
_INPUT_SUFFIXES = (*DOCUMENT_SUFFIXES, ".txt", ".md", ".csv", ".tsv", ".html", ".log", ".py")


@dataclass(kw_only=True)
class Command(RecipeOptions):
    """\b
    Examples:
      relay "Why is the sky blue?"
      relay -c "And why are sunsets red?"
      relay "Write a test for this" -f app.py -x > test_app.py
      relay run extract --each mails/ --schema 'sender, urgent: bool' -o out.csv

    TEXT, -f files and piped stdin together are the recipe's input. The answer alone goes to
    stdout, and exit 0 means that it is complete and valid.
    """

    recipe: Annotated[
        str, Argument(metavar="RECIPE", help="A recipe's name or file, or a question in quotes.")
    ]
    text: Annotated[str | None, Argument(metavar="TEXT", help="Input for the recipe.")] = None
    resume: Annotated[
        bool, Option("--continue", "-c", help="Follow up on the latest run or chat.")
    ] = False
    raw: Raw = False
    as_json: AsJson = False
    stream: Annotated[
        bool | None,
        Option("--stream/--no-stream", help="Print text as it comes (default: on a terminal)."),
    ] = None
    no_stdin: Annotated[bool, Option("--no-stdin", help="Do not read stdin.")] = False
    each: Annotated[
        Path | None,
        Option(
            "--each",
            metavar="ROWS",
            allow_dash=True,
            help="Run on each row: a table, a workbook, JSON, lines, a folder, a glob, or -.",
        ),
    ] = None
    row_flags: Annotated[dict[str, Any], FlagsOf(BatchOptions)]

    def run(self) -> int:
        self._refuse_row_options(allowed=_ALSO_FOR_ONE_ROW)
        if self.resume:
            return self._follow_up()
        project = self.project(self.cassette_choice)
        job = self._prepare(project)
        options: RunOptions = {
            "max_cost": self.run_flags["max_cost"],
            "api_key_env": self.server["api_key_env"],
        }
        with project.new_run("run", options, wait=self.row_flags["wait"]) as run:
            if self.each:
                return run.exits_with(self._run_each(project, run, job, self.each))
            return run.exits_with(self._run_one(project, run, job))

    def _refuse_row_options(self, allowed: Collection[str] = ()) -> None:
        if self.each:
            return
        for name, value in self.row_flags.items():
            if value and name not in allowed:
                raise UsageError(f"--{name.replace('_', '-')} goes with --each")

    def _prepare(self, project: Project) -> Job:
        if self.text and os.path.isfile(self.text):  # noqa: PTH113 (it takes a text of any length)
            if self.each and self.each.suffix and self.text.endswith(self.each.suffix):
                raise UsageError(
                    f"--each takes one file, and got {self.each} and {self.text}. "
                    "For a row from each file, name their folder, or put the pattern in quotes."
                )
            refuse_file_name(self.text)
        is_named = self.recipe in project.config.recipes
        if not is_named and self.recipe.lower().endswith(_INPUT_SUFFIXES):
            refuse_file_name(self.recipe)
        is_file = os.path.exists(self.recipe)  # noqa: PTH110
        return project.prepare(
            self.recipe if is_file else self.decoded(self.recipe, "TEXT"),
            self.text and self.decoded(self.text, "TEXT"),
            self.run_options(may_ask=not self.each),
            has_rows=bool(self.each),
            jobs=self.row_flags["jobs"],
            dry_run=self.dry_run,
        )

    # Input is read before the event loop starts, where Ctrl-C can interrupt a silent pipe.

    def _piped_input(self, job: Job) -> str | FilePart:
        wants_stdin = "input" in job.recipe.settings.variables and not self.no_stdin
        return read_stdin(job.reader) if wants_stdin else ""

    def _run_one(self, project: Project, run: Run, job: Job) -> int:
        if job.recipe.settings.is_plain:
            self._refuse_row_options(allowed=["html"])
        jobs, fresh = self.row_flags["jobs"], self.row_flags["fresh"]
        single = single_run(run, job, self._piped_input(job), jobs, fresh=fresh)
        single.html = self.row_flags["html"]
        return self._show(project, single)

    def _follow_up(self) -> int:
        from relaycli.chat.follow_up import FollowUp
        from relaycli.cli.chat_options import chosen_chat, opened_chat
        from relaycli.cli.repl.view import tell_what_is_continued

        if self.each or (self.text is not None and self.recipe != "ask"):
            raise UsageError("--continue takes the next message in quotes, and no recipe or rows")
        self._refuse_row_options()
        text = self.recipe if self.text is None else self.text
        refuse_file_name(text)
        options = self.run_options(may_ask=True)
        with opened_chat(
            self,
            chosen_chat(self, None, resume=True),
            self.run_flags | {"system": options["system"]},
            command_name="run",
            may_ask=True,
            dry_run=self.dry_run,
        ) as chat:
            options |= chat.state.run_options()
            message = self.decoded(text, "TEXT")
            job = chat.project.prepare("ask", message, options, dry_run=self.dry_run)
            if not job.recipe.settings.is_plain:
                raise UsageError("--continue sends one message, so it takes no --split or --quote")
            tell_what_is_continued(chat.state)
            single = FollowUp(chat, job, self._piped_input(job))
            return chat.run.exits_with(self._show(chat.project, single))

    def _show(self, project: Project, single: SingleRun) -> int:
        async def show() -> int:
            async with project:
                if self.dry_run:
                    return await show_dry_run(single, self.cassette_choice)
                result = await show_run(
                    single, stream=self.stream, as_json=self.as_json, raw=self.raw
                )
            if project.history == "text" and result.text and not self.resume:
                self._keep(project, single, result)
            return report_run(single, result)

        return run_async(show)

    def _keep(self, project: Project, single: SingleRun, result: SendResult) -> None:
        """Keep the run for --continue."""
        from relaycli.chat.kept_run import keep_run, state_after
        from relaycli.store.masks.masker import Masks

        state = state_after(single, result)
        state.base_url, state.api_key_env = self.server["base_url"], self.server["api_key_env"]
        state.options = parse_options(self.run_flags["options"])
        state.profiles_file = str(self.profiles.resolve()) if self.profiles else None
        state.mcp_files = [str(path.absolute()) for path in self.run_flags["mcp"] or ()]
        keep_run(state, Masks(project.config.masks, project.known_keys(state.api_key_env)))

    def _run_each(self, project: Project, run: Run, job: Job, source: Path) -> int:
        from relaycli.cli.render.batch import (
            BatchView,
            StoppedError,
            show_previews,
            show_sub_batch,
        )
        from relaycli.project.batches import batch_for, first_stage

        options = self.row_options()
        if self.dry_run:
            task, options = first_stage(job, options)
            return show_previews(task, source, options, self.cassette_choice)
        batch = batch_for(run, job, source, options, partial(show_sub_batch, job.cassette))

        async def show() -> int:
            try:
                async with project, batch:
                    view = BatchView(batch, job.cassette)
                    await view.show()
            except StoppedError as stop:
                return stop.code
            return view.report()

        return run_async(show)
