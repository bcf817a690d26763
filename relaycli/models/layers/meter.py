"""The meter: the one layer that every attempt passes on its way to a back end."""

from relaycli.core.errors import UnstructuredReplyError
from relaycli.core.events import Charge, Sending
from relaycli.core.plumbing.tasks import ignore
from relaycli.core.rates import Rates, discounted
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult


class Meter(Layer):
    """Gives each reply its profile's name and price, and charges it to the call's run.

    It is below retries and fallbacks, so attempts that are billed but give no answer count too.
    """

    def __init__(
        self,
        inner: ModelRuntime,
        *,
        profile: str,
        provider: str,
        model: str,
        rates: Rates | None,
        input_excludes_cache: bool = False,
    ) -> None:
        super().__init__(inner)
        self._profile = profile
        self._model = model
        self._model_id = f"{provider}:{model}"
        self._rates = rates
        self._input_excludes_cache = input_excludes_cache

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        context = options._context

        def charge(
            reply: ModelInvocationResult, *, abandoned: bool = False
        ) -> ModelInvocationResult:
            reply = self._priced(reply)
            if not reply.replayed:
                context.emit(Charge(self._model_id, context.recipe, reply, abandoned))
            return reply

        own = options._replace(
            on_abandoned=lambda attempt: options.on_abandoned(charge(attempt, abandoned=True)),
            # The back end may be another stack, whose meter must not charge the run again.
            _context=context._replace(emit=ignore, recipe="", room_for=None),
        )
        context.emit(Sending(self._model_id, context.recipe))
        try:
            return charge(await self.inner.invoke(request, own))
        except UnstructuredReplyError as error:
            error.reply = charge(error.reply)
            raise

    def _priced(self, reply: ModelInvocationResult) -> ModelInvocationResult:
        usage, saving, excludes = reply.usage, None, self._input_excludes_cache
        if usage.cost_usd is None and self._rates:
            usd = self._rates.of(usage, input_excludes_cache=excludes)
            saving = self._rates.cache_saving(usage, input_excludes_cache=excludes)
            usage = usage.replace(cost_usd=discounted(usd, batched=reply.batched))
        return reply.replace(
            profile=self._profile,
            configured_model=self._model,
            usage=usage,
            cache_saving_usd=saving,
        )
