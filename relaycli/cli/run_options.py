"""The options that `relay run` and `relay eval` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Option

from relaycli.cli.arguments import argument_text, parse_options, parse_variables
from relaycli.cli.flag_groups import FlagsOf
from relaycli.cli.questions import tool_approver
from relaycli.cli.shared_options import CallOptions
from relaycli.project.keywords import RecipeKeywords, RunOptions
from relaycli.runs.batch.options import RowOptions

_STDOUT = (Path("-"), Path("/dev/stdout"))


@dataclass(kw_only=True)
class RecipeOptions(CallOptions):
    """What goes into a recipe, how it is run, and how rows are read and written."""

    row_flags: Annotated[dict[str, Any], FlagsOf(RowOptions)]
    run_flags: Annotated[dict[str, Any], FlagsOf(RecipeKeywords)]
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the requests and their cost, and send nothing.")
    ] = False

    def run_options(self, *, may_ask: bool) -> RunOptions:
        """Return the flags as `RunOptions`. `may_ask` allows approval prompts."""
        given = self.run_flags
        parsed = {
            "vars": parse_variables([self.decoded(pair, "--var") for pair in given["vars"] or ()]),
            "system": given["system"] and self.decoded(given["system"], "--system"),
            "schema": given["schema"] or None,
            "options": parse_options(given["options"]),
            "approve": tool_approver(allow_all=given["yes"], may_ask=may_ask),
        }
        return cast("RunOptions", given | self.server | parsed)

    def row_options(self) -> Any:
        """Return the flags as `RowOptions`, or as `BatchOptions` for a command that has those."""
        given = self.row_flags
        return given | {
            "map": parse_variables(given["map"] or (), "--map"),
            "output": None if given["output"] in _STDOUT else given["output"],
            "keep": given["keep"] or None,
        }

    def decoded(self, argument: str, name: str) -> str:
        return argument_text(argument, name, self.run_flags["encoding"])
