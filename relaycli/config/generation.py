"""The token cap and the sampling options, which recipes of both kinds and a turn all have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from relaycli.config.fields import ONE_OR_MORE, Count, Text, no_boolean
from relaycli.core.errors import UsageError
from relaycli.core.json_model import faults_of
from relaycli.core.types import Sampling

_NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(no_boolean)]


@dataclass(frozen=True, kw_only=True)
class Generation:
    """How a model writes a reply. The types hold the rules for values from files and options."""

    max_output_tokens: Count | None = None
    temperature: _NotNegative | None = None
    top_p: Annotated[float, Field(ge=0, le=1), BeforeValidator(no_boolean)] | None = None
    seed: Annotated[int, BeforeValidator(no_boolean)] | None = None
    stop: Annotated[Sequence[Text], ONE_OR_MORE] | None = None
    """Texts that end a reply, or one such text."""

    @property
    def sampling(self) -> Sampling | None:
        """The sampling options as a request holds them, or `None` if none is set."""
        stop = [self.stop] if isinstance(self.stop, str) else list(self.stop or ()) or None
        if (self.temperature, self.top_p, self.seed, stop) == (None, None, None, None):
            return None
        return Sampling(
            temperature=self.temperature, top_p=self.top_p, seed=self.seed, stop_sequences=stop
        )


GENERATION_OPTIONS = tuple(field.name for field in fields(Generation))


def generation_of(source: Generation) -> dict[str, Any]:
    """Return the `Generation` options of a recipe or a turn, by name."""
    return {name: getattr(source, name) for name in GENERATION_OPTIONS}


def given_generation(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `Generation` options that are set among a run's. Raise for a bad value."""
    given = {name: options[name] for name in GENERATION_OPTIONS if options.get(name) is not None}
    if given:
        try:
            TypeAdapter(Generation).validate_python(given)
        except ValidationError as error:
            raise UsageError("; ".join(faults_of(error))) from None
    return given
