"""The options that `relay run` and `relay eval` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from relaycli.cli.arguments import argument_text, parse_options, parse_variables
from relaycli.cli.questions import tool_approver
from relaycli.cli.shared_options import (
    CassetteOptions,
    MaxSteps,
    ProviderOptions,
    System,
    Temperature,
    Tools,
    Yes,
)
from relaycli.project.keywords import RunOptions, split_keywords
from relaycli.runs.batch.options import BatchOptions

_STDOUT = (Path("-"), Path("/dev/stdout"))


@dataclass(kw_only=True)
class RecipeOptions(CassetteOptions):
    """What goes into a recipe, and how it is run."""

    variables: Annotated[
        list[str] | None, Option("--var", metavar="K=V", help="Set a variable. Repeatable.")
    ] = None
    files: Annotated[
        list[Path] | None,
        Option(
            "--file", "-f", metavar="FILE", help="Add text, an image or a document. Repeatable."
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
    split: Annotated[
        str | None,
        Option("--split", metavar="SIZE", help="Send a long input in parts: auto, N or 'N pages'."),
    ] = None
    quotes: Annotated[
        list[str] | None,
        Option("--quote", metavar="FIELD", help="Find this field in the input. Repeatable."),
    ] = None
    max_cost: Annotated[
        float | None,
        Option("--max-cost", min=0, metavar="USD", help="Start no row or step once this is spent."),
    ] = None
    encoding: Annotated[
        str, Option("--encoding", metavar="NAME", help="The encoding of the input.")
    ] = "utf-8"
    dry_run: Annotated[bool, Option("--dry-run", help="Print the request; send nothing.")] = False

    def run_options(self, *, may_ask: bool) -> RunOptions:
        """Convert the options to `RunOptions`. `may_ask` allows approval prompts."""
        return {
            "vars": parse_variables([self.decoded(pair, "--var") for pair in self.variables or ()]),
            "files": self.files,
            "encoding": self.encoding,
            "as_text": self.as_text,
            "system": self.system and self.decoded(self.system, "--system"),
            "schema": self.schema or None,
            "tools": self.tools,
            "max_steps": self.max_steps,
            "max_output_tokens": self.max_output_tokens,
            "temperature": self.temperature,
            "options": parse_options(self.options),
            "allow_partial": self.allow_partial,
            "split": self.split,
            "quotes": self.quotes,
            "max_cost": self.max_cost,
            "base_url": self.base_url,
            "api_key_env": self.api_key_env,
            "approve": tool_approver(allow_all=self.yes, may_ask=may_ask),
        }

    def decoded(self, argument: str, name: str) -> str:
        return argument_text(argument, name, self.encoding)


@dataclass(kw_only=True)
class RowFlags:
    """How the rows of `--each` are read, run and written."""

    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write JSON Lines, .csv, .tsv, .xlsx or .parquet.",
        ),
    ] = None
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, metavar="N", help="Rows at once.")
    ] = None
    limit: Annotated[
        int | None, Option("--limit", min=1, metavar="N", help="Only the first rows.")
    ] = None
    sample: Annotated[
        int | None, Option("--sample", min=1, metavar="N", help="N rows at random.")
    ] = None
    unique: Annotated[bool, Option("--unique", help="Equal rows share one answer.")] = False
    fresh: Annotated[bool, Option("--fresh", help="Ignore the answers of earlier runs.")] = False
    wait: Annotated[
        str | None,
        Option("--wait", metavar="DURATION", help="Sit out a limit or outage (15m)."),
    ] = None
    provider_batch: Annotated[
        bool,
        Option("--provider-batch", help="Use the provider's half-price batch service."),
    ] = False
    sheet: Annotated[
        str | None, Option("--sheet", metavar="NAME", help="The workbook's sheet.")
    ] = None
    map: Annotated[
        list[str] | None,
        Option("--map", metavar="VARIABLE=COLUMN", help="Fill a variable. Repeatable."),
    ] = None
    attach: Annotated[
        list[str] | None,
        Option("--attach", metavar="COLUMN", help="Add the file that a cell names."),
    ] = None
    as_shown: Annotated[
        bool, Option("--as-shown", help="Round a workbook's numbers as its sheet does.")
    ] = False
    keep: Annotated[
        list[str] | None,
        Option("--keep", metavar="COLUMN", help="Write only this input. Repeatable."),
    ] = None

    def row_options(self) -> Any:
        """Return the command's `BatchOptions`, whose names its fields share."""
        given, _ = split_keywords(vars(self), BatchOptions)
        return given | {
            "map": parse_variables(self.map or (), "--map"),
            "output": None if self.output in _STDOUT else self.output,
            "keep": self.keep or None,
        }
