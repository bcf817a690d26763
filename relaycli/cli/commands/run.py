"""`relay run`"""

import json
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from relaycli.cassette.layer import UnrecordedError
from relaycli.cli import output
from relaycli.cli import run_inputs as inputs
from relaycli.cli.app import BAD_ANSWER
from relaycli.cli.loop import run_async
from relaycli.cli.options import (
    AsJson,
    CassetteOptions,
    MaxSteps,
    Model,
    ProfilesOptions,
    System,
    Tools,
    Yes,
)
from relaycli.cli.questions import ToolApprover
from relaycli.cli.turns import preview, shortfall_advice, withheld_notice
from relaycli.cli.view import TurnView, footer
from relaycli.core.errors import UsageError
from relaycli.engine.job import Job, session_options
from relaycli.engine.options import SessionOptions
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner
from relaycli.engine.toolbox import open_tools
from relaycli.engine.turn import Turn
from relaycli.plumbing.jsontext import json_text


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
        Option("--file", "-f", metavar="FILE", help="Add a file to the input. Repeatable."),
    ] = None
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
    allow_partial: Annotated[
        bool, Option("--allow-partial", help="Exit 0 for an answer that was cut at the cap.")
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
            help="Run on each row: CSV, TSV, JSON Lines, a JSON array, lines, a folder, or -.",
        ),
    ] = None
    output_path: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="With --each: JSON Lines, .csv or .tsv."),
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

    def run(self) -> int:
        job = self._job()
        if not self.dry_run:
            self.require_trust()
        elif self.tool_names(job):  # Listing them may start a server, even beside --replay.
            ProfilesOptions.require_trust(self)
        if self.each:
            from relaycli.cli.each import run_each

            return run_each(self, job, self.each)
        for_rows = (self.output_path, self.jobs, self.limit, self.max_cost, self.fresh or None)
        if any(option is not None for option in for_rows):
            raise UsageError("--output, --jobs, --limit, --max-cost and --fresh go with --each")
        options, prompt = job.render(self.options(job), self._stdin_as_row(job))
        return run_async(lambda: self._run_once(job, options, prompt))

    def tool_names(self, job: Job) -> list[str]:
        return [*job.recipe.tools, *(self.tools or ())]

    def options(self, job: Job) -> SessionOptions:
        schema = inputs.load_schema(self.schema) if self.schema else job.recipe.answer_schema
        if schema == {} and not self.schema:
            raise UsageError(f"The recipe '{job.name}' needs --schema FILE or --schema JSON")
        target = self.choose_target(self.model, job.recipe.profile)
        return replace(
            session_options(target, self.config, self.max_steps),
            system_prompt=self.system and self._decoded(self.system, "--system"),
            schema=schema,
            max_output_tokens=self.max_output_tokens or job.recipe.max_output_tokens,
            allow_partial=self.allow_partial,
            approve=ToolApprover(allow_all=self.yes, may_ask=not self.each),
        )

    def _decoded(self, argument: str, name: str) -> str:
        return inputs.argument_text(argument, name, self.encoding)

    def _job(self) -> Job:
        name, texts = self.recipe, [self.text] if self.text else []
        if (recipe := inputs.find_recipe(name, self.config)) is None:
            name, recipe, texts = "ask", self.config.recipes["ask"], [name, *texts]
        if self.system is not None:
            recipe = recipe.model_copy(update={"system": None})
        for slip in inputs.likely_slips(recipe, self.text):
            output.warn(slip)
        pairs = [self._decoded(pair, "--var") for pair in self.variables or ()]
        leading = [self._decoded(text, "TEXT") for text in texts]
        leading += inputs.read_files(self.files or (), self.encoding)
        job = Job(name, recipe, inputs.parse_variables(pairs), leading)
        if not self.each and (unset := [name for name in job.missing if name != "input"]):
            flags = " ".join(f"--var {variable}=…" for variable in unset)
            raise UsageError(f"The recipe '{name}' needs a value for {', '.join(unset)}: {flags}")
        return job

    def _stdin_as_row(self, job: Job) -> dict[str, str]:
        wanted = "input" in job.recipe.variables and not self.no_stdin
        piped = inputs.read_stdin(self.encoding) if wanted else ""
        if piped.strip():
            return {"input": piped}
        empty_files = job.leading_input and not any(map(str.strip, job.leading_input))
        if job.missing or empty_files:
            raise UsageError(f"The recipe '{job.name}' got no input. Give TEXT, -f FILE or a pipe.")
        return {}

    async def _run_once(self, job: Job, options: SessionOptions, prompt: str) -> int:
        with nullcontext() if self.dry_run else self.open_cassette() as cassette:
            async with (
                self.runner([options.profile], cassette) as runner,
                open_tools(self.tool_names(job), self.config, cassette) as tools,
            ):
                options = replace(options, tools=tools)
                if self.dry_run:
                    output.write(self._format(preview(runner, options, prompt)))
                    return 0
                result = await self._converse(runner, options, prompt)
        for warning in result.warnings:
            output.warn(warning)
        output.note(footer(result))
        if result.shortfall:
            output.error(shortfall_advice(result.shortfall))
        return BAD_ANSWER if result.shortfall else 0

    async def _converse(self, runner: Runner, options: SessionOptions, prompt: str) -> SendResult:
        structured = options.schema is not None
        if output.is_terminal(output.STDOUT):
            stream = self.stream is not False
        else:  # What a model says before it calls a tool is no part of the answer.
            stream = bool(self.stream and not options.tools)
        with TurnView(stream=stream and not self.as_json) as view:
            turn = Turn(runner, view.watching(options), [prompt])
            if notice := withheld_notice(turn, options):
                view.notice(notice)
            try:
                result = await turn.run()
            except UnrecordedError as error:
                if not view.has_shown_text:
                    calls = (json_text(call.input) for call in error.result.tool_calls)
                    view.text(error.result.output_text or "\n".join(calls))
                raise
            has_value = structured and not result.shortfall
            if result.text and not (self.as_json or has_value or view.has_shown_text):
                view.text(result.text)
        if self.as_json or has_value:
            value = result.to_json(structured=structured) if self.as_json else result.output
            with suppress(BrokenPipeError):
                output.write(self._format(value))
        return result

    @staticmethod
    def _format(value: object) -> bytes:
        """One line for a pipe, and indented for a person."""
        if not output.is_terminal(output.STDOUT):
            return output.json_line(value)
        return f"{output.printable(json.dumps(value, indent=2, ensure_ascii=False))}\n".encode()
