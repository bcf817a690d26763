"""What `agreement` takes: a share, and a job whose answers are labels."""

from contextlib import suppress
from fractions import Fraction

from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.extras import require_extra
from relaycli.core.schemas.shape import Shape
from relaycli.core.types import JsonSchema
from relaycli.engine.job import Job
from relaycli.runs.batch.options import BatchOptions

NO_FILES = "learns from the rows' text, and takes no attached file"
_FORMS = "an enum or a boolean"


def share_for(job: Job, options: BatchOptions) -> Fraction:
    """Return the share to be proven. Raises `UsageError` if a classifier cannot do this job."""
    share = _parsed(options.get("agreement"))
    if not job.recipe.settings.is_plain:
        raise refusal(
            "takes a recipe with one prompt: no steps, command, split, quotes or validate"
        )
    if job.tools:
        raise refusal("takes no tools, since a classifier cannot learn what they would find")
    if job.recipe.attachments or options.get("attach"):
        raise refusal(NO_FILES)
    if options.get("provider_batch"):
        raise refusal("asks in many rounds, and a provider's batch may take a day for each")
    if options.get("only_failed"):
        raise refusal("proves a share of all lines. Run them all: only what failed is paid for")
    if options.get("where"):
        raise refusal("proves a share of all lines, so it takes no condition on them")
    choices_in(job.json_schema or {})
    require_extra("agreement")
    return share


def refusal(reason: str) -> UsageError:
    """Make the error for a job that the option does not take."""
    return UsageError(advised(Advice.AGREEMENT, f" {reason}"))


def choices_in(schema: JsonSchema) -> dict[str, list[object]]:
    """Return the values that each property can have. Raises `UsageError` if any is free."""
    shape, choices = Shape(schema), {}
    if not shape.properties:
        raise refusal(f"needs a schema whose properties are each {_FORMS}")
    for name, given in shape.properties.items():
        own = shape.resolved(given)
        values = [True, False] if own.get("type") == "boolean" else own.get("enum")
        if not values:
            raise refusal(f"needs each property to be {_FORMS}, and '{name}' is neither")
        choices[name] = list[object](values)
    return choices


def _parsed(given: object) -> Fraction:
    text = str(given).strip().replace(",", ".")
    with suppress(ValueError, ZeroDivisionError):
        number = Fraction(text.removesuffix("%").strip())
        share = number / 100 if text.endswith("%") or number > 1 else number
        if Fraction(1, 2) <= share <= 1:
            return share
    raise refusal(f"takes a share from 50% to 100%, such as 95% or 0.95, and not '{given}'")
