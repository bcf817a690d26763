"""Turning a group of keywords, such as `RunOptions`, into a command's options."""

from inspect import Parameter
from typing import Annotated, NamedTuple

from typer import Option

from relaycli.core.flags import flags_of, keyword_type


class FlagsOf(NamedTuple):
    """Marks a command's field that gets the values of a group's flags, as a dict by keyword."""

    group: type
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()

    def parameters(self) -> list[Parameter]:
        """Return a parameter for each flag, as typer reads them."""
        flags = flags_of(self.group)
        parameters = []
        for name in self.only or flags:
            if name in self.without:
                continue
            flag = flags[name]
            kind = flag.takes or keyword_type(self.group.__annotations__[name])
            names = flag.names.split() or ["--" + name.replace("_", "-")]
            option = Option(*names, metavar=flag.metavar, min=flag.min, help=flag.help)
            default = False if kind is bool else flag.default
            annotation = Annotated[kind, option]  # type: ignore[valid-type]
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
            )
        return parameters
