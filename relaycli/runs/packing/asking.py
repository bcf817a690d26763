"""A row's turn in a run that packs: in a shared call, or alone if that gives no valid answer."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from relaycli.core.plumbing.jsontext import parse_json
from relaycli.core.schemas.answer import CheckedSchema, json_schema_of, validated
from relaycli.engine.job import OpenJob
from relaycli.engine.results import SendResult
from relaycli.runs.open_model import OpenModel
from relaycli.runs.packing.pack import LeftOutError, Savings, Terms
from relaycli.runs.trace import Trace

_LONGER_THAN_ANY_WINDOW = 10**9


class Packing:
    """What a run knows of its packs."""

    def __init__(self, size: int) -> None:
        self.savings = Savings()
        self._size = size
        self._terms: dict[OpenModel, Terms] = {}

    def terms_for(self, model: OpenModel) -> Terms:
        if model not in self._terms:
            job = model.job
            profile = job.runner.lead_profile(job.options.profile)
            cap = job.options.max_output_tokens or profile.max_output_tokens
            cap = cap or profile.provider_record.default_max_output_tokens
            self._terms[model] = Terms.of(job.recipe, self._size, cap)
        return self._terms[model]

    def takes(self, model: OpenModel, job: OpenJob) -> bool:
        """Whether a turn is the recipe's own. A correction, with its history, is not."""
        return job.earlier_turns is model.job.earlier_turns

    def marked(self, job: OpenJob) -> OpenJob:
        """Return the job of a packed row. Further checks are left out, since they would repair."""
        schema = job.options.schema
        if isinstance(schema, CheckedSchema):
            schema = schema.original
        elif schema is not None:
            schema = json_schema_of(schema)
        return job._replace(options=replace(job.options, schema=schema, is_packed=True))

    async def turn(
        self,
        model: OpenModel,
        job: OpenJob,
        take: Callable[[OpenJob], Awaitable[SendResult]],
        trace: Trace,
    ) -> SendResult:
        """`take` takes the row's turn, with the job that it is given."""
        if not model.is_replay:
            self.terms_for(model).window = await model.window(_LONGER_THAN_ANY_WINDOW)
        try:
            packed = await take(self.marked(job))
        except LeftOutError:
            return await take(job)
        result = _if_valid(packed, job)
        if result:
            trace.is_packed = True
            return result
        alone = await take(job)
        return replace(alone, steps=[*packed.steps, *alone.steps])


def _if_valid(packed: SendResult, job: OpenJob) -> SendResult | None:
    schema = job.options.schema
    if packed.shortfall:
        return None
    if schema is None:
        return packed
    answer = validated(parse_json(packed.text), schema)
    return None if answer.faults else replace(packed, output=answer.value)
