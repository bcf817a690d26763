"""`relay run`"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relaycli.cli.arguments import argument_text, parse_options, parse_variables, read_stdin
from relaycli.cli.options import (
    AsJson,
    CassetteOptions,
    MaxSteps,
    Model,
    ProviderOptions,
    System,
    Temperature,
    Tools,
    Yes,
)
from relaycli.cli.questions import ToolApprover
from relaycli.cli.render import output
from relaycli.cli.render.run import format_json, report_run, show_run
from relaycli.cli.signals import run_async
from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart
from relaycli.engine.job import Job
from relaycli.project.options import RunOptions
from relaycli.project.project import Project

_STDOUT = (Path("-"), Path("/dev/stdout"))


@dataclass(kw_only=True)
class Command(CassetteOptions):
    """TEXT, -f files and piped stdin together are the recipe's input. The answer alone goes to
    stdout, and exit 0 means that it is complete and valid.
    """

    recipe: Annotated[
        str, Argument(metavar="RECIPE", help="A recipe's name or file, or a question in quotes.")
    ]
    text: Annotated[str | None, Argument(metavar="TEXT", help="Input for the recipe.")] = None
    model: Model = None
    variables: Annotated[
        list[str] | None, Option("--var", metavar="K=V", help="Set a variable. Repeatable.")
    ] = None
    files: Annotated[
        list[Path] | None,
        Option(
            "--file", "-f", metavar="FILE", help="Add text, an image, a PDF or a .docx. Repeatable."
        ),
    ] = None
    as_text: Annotated[
        bool, Option("--as-text", help="Send a PDF's or a web page's text in its place.")
    ] = False
    system: System = None
    schema: Annotated[
        str | None,
        Option("--schema", metavar="FILE|JSON", help="A JSON Schema that the answer must fit."),
    ] = None
    tools: Tools = None
    yes: Yes = False
    max_steps: MaxSteps = None
    max_output_tokens: Annotated[
        int | None, Option("--max-output-tokens", min=1, metavar="N", help="Cap each reply.")
    ] = None
    temperature: Temperature = None
    options: ProviderOptions = None
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="Exit 0 for text that was cut short.")
    ] = False
    as_json: AsJson = False
    stream: Annotated[
        bool | None,
        Option("--stream/--no-stream", help="Print text as it comes (default: on a terminal)."),
    ] = None
    no_stdin: Annotated[bool, Option("--no-stdin", help="Leave stdin unread.")] = False
    encoding: Annotated[
        str, Option("--encoding", metavar="NAME", help="The encoding of the input.")
    ] = "utf-8"
    dry_run: Annotated[bool, Option("--dry-run", help="Print the request; send nothing.")] = False
    each: Annotated[
        Path | None,
        Option(
            "--each",
            metavar="ROWS",
            allow_dash=True,
            help="Run on each row: CSV, .xlsx, .parquet, JSON, lines, a folder, a glob, or -.",
        ),
    ] = None
    output_path: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="With --each: JSON Lines, .csv, .tsv, .xlsx or .parquet.",
        ),
    ] = None
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, metavar="N", help="With --each: rows at once.")
    ] = None
    limit: Annotated[
        int | None, Option("--limit", min=1, metavar="N", help="With --each: only the first rows.")
    ] = None
    max_cost: Annotated[
        float | None,
        Option("--max-cost", min=0, metavar="USD", help="With --each: start no row past this."),
    ] = None
    fresh: Annotated[
        bool, Option("--fresh", help="With --each: ignore the answers of earlier runs.")
    ] = False
    wait: Annotated[
        str | None,
        Option("--wait", metavar="DURATION", help="With --each: sit out a limit or outage (15m)."),
    ] = None
    only_failed: Annotated[
        bool, Option("--only-failed", help="With --each: redo only what failed in the -o file.")
    ] = False
    provider_batch: Annotated[
        bool,
        Option(
            "--provider-batch", help="With --each: use the provider's half-price batch service."
        ),
    ] = False
    sheet: Annotated[
        str | None, Option("--sheet", metavar="NAME", help="With --each: the workbook's sheet.")
    ] = None
    mapped: Annotated[
        list[str] | None,
        Option(
            "--map", metavar="VARIABLE=COLUMN", help="With --each: fill a variable. Repeatable."
        ),
    ] = None
    keep: Annotated[
        list[str] | None,
        Option("--keep", metavar="COLUMN", help="With --each: write only this input. Repeatable."),
    ] = None
    explode: Annotated[
        str | None,
        Option("--explode", metavar="PROPERTY", help="With --each: a line for each of its items."),
    ] = None

    def run(self) -> int:
        for flag, value in {
            "--wait": self.wait,
            "--only-failed": self.only_failed,
            "--provider-batch": self.provider_batch,
            "--sheet": self.sheet,
            "--map": self.mapped,
            "--keep": self.keep,
            "--explode": self.explode,
        }.items():
            if value and not self.each:
                raise UsageError(f"{flag} goes with --each")
        for_rows = (self.output_path, self.jobs, self.limit, self.max_cost, self.fresh or None)
        if not self.each and any(option is not None for option in for_rows):
            raise UsageError("--output, --jobs, --limit, --max-cost and --fresh go with --each")
        project = self.project(self.cassette_choice)
        job = self._prepare(project)
        return (
            self._run_each(project, job, self.each) if self.each else self._run_once(project, job)
        )

    def _prepare(self, project: Project) -> Job:
        if self.text and os.path.isfile(self.text):  # noqa: PTH113 (it takes a text of any length)
            if self.each and self.each.suffix and self.text.endswith(self.each.suffix):
                raise UsageError(
                    f"--each takes one file, and got {self.each} and {self.text}. "
                    "For a row from each file, name their folder, or put the pattern in quotes."
                )
            output.warn(
                f"Sending the name '{self.text}'. To send what the file holds, pass -f {self.text}"
            )
        options: RunOptions = {
            "model": self.model,
            "vars": parse_variables([self._decode(pair, "--var") for pair in self.variables or ()]),
            "files": self.files,
            "encoding": self.encoding,
            "as_text": self.as_text,
            "system": self.system and self._decode(self.system, "--system"),
            "schema": self.schema or None,
            "tools": self.tools,
            "max_steps": self.max_steps,
            "max_output_tokens": self.max_output_tokens,
            "temperature": self.temperature,
            "options": parse_options(self.options),
            "allow_partial": self.allow_partial,
            "base_url": self.base_url,
            "api_key_env": self.api_key_env,
            "approve": ToolApprover(allow_all=self.yes, may_ask=not self.each),
        }
        is_file = os.path.exists(self.recipe)  # noqa: PTH110
        return project.prepare(
            self.recipe if is_file else self._decode(self.recipe, "TEXT"),
            self.text and self._decode(self.text, "TEXT"),
            options,
            has_rows=bool(self.each),
            jobs=self.jobs,
            dry_run=self.dry_run,
        )

    def _decode(self, argument: str, name: str) -> str:
        return argument_text(argument, name, self.encoding)

    # Input is read before the event loop starts, where Ctrl-C can interrupt a silent pipe.

    def _run_once(self, project: Project, job: Job) -> int:
        wants_stdin = "input" in job.recipe.settings.variables and not self.no_stdin
        piped = read_stdin(job.reader) if wants_stdin else ""
        if isinstance(piped, FilePart):
            prompt = job.recipe.render({}, piped)
        elif piped.strip():
            prompt = job.recipe.render({"input": piped})
        else:
            job.recipe.require_input()
            prompt = job.recipe.render({})

        async def run() -> int:
            async with project, job.open() as opened:
                if self.dry_run:
                    output.write(format_json(opened.preview(prompt)))
                    return 0
                result = await show_run(opened, prompt, stream=self.stream, as_json=self.as_json)
            return report_run(result)

        return run_async(run)

    def _run_each(self, project: Project, job: Job, source: Path) -> int:
        from relaycli.batch.options import BatchOptions
        from relaycli.batch.patience import seconds_to_wait
        from relaycli.batch.run import Batch
        from relaycli.cli.render.batch import BatchView, show_previews

        options = BatchOptions(
            sheet=self.sheet,
            map=parse_variables(self.mapped or (), "--map"),
            limit=self.limit,
            output=None if self.output_path in _STDOUT else self.output_path,
            keep=self.keep or None,
            explode=self.explode,
            only_failed=self.only_failed,
            max_cost=self.max_cost,
            fresh=self.fresh,
            wait=seconds_to_wait(self.wait or "15m"),
            provider_batch=self.provider_batch,
        )
        if self.dry_run:
            return show_previews(job, source, options, self.cassette_choice)
        batch = Batch(job, source, options)
        view = BatchView(batch, job.cassette)

        async def run() -> int:
            async with project, batch:
                await view.show()
            return view.report()

        return run_async(run)
