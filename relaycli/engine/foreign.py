"""Guarding against runtimes that relay did not write: other packages', and the caller's own."""

from collections.abc import Callable, Mapping

from relaycli.core.errors import ModelInvocationError, RelayError, UsageError
from relaycli.core.plumbing.tasks import maybe_await
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.models.backends.provider import Provider
from relaycli.models.backends.settings import ProviderSettings

_TOOLS_IGNORED = "UNSUPPORTED_OPTION: this back end takes no tools"


def create_foreign(provider: Provider, settings: ProviderSettings) -> ModelRuntime:
    """Call a provider's `create`, and raise `UsageError` unless that gives a runtime."""
    origin = f"The provider '{settings.provider}'"
    try:
        runtime: object = provider.create(settings)
    except RelayError:
        raise
    except Exception as error:
        cause = Redactor(settings.secrets).text(f"{type(error).__name__}: {error}")
        raise UsageError(f"{origin} failed to start: {cause}") from None
    if not isinstance(runtime, ModelRuntime):
        raise UsageError(
            f"{origin} gave a {type(runtime).__name__}, "
            "where relay needs a runtime with id, capabilities() and invoke()"
        )
    return runtime


class Foreign(Layer):
    """Holds a runtime to the protocol: it returns a result, or raises one of relay's errors."""

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        callers_errors: list[Exception] = []

        def watched(callback: Callable[[str], object]) -> Callable[[str], None]:
            def pass_on(piece: str) -> None:
                options.on_activity()
                try:
                    callback(piece)
                except Exception as error:
                    callers_errors.append(error)
                    raise

            return pass_on

        own_options = options._replace(
            on_text=watched(options.on_text) if options.on_text else None,
            on_reasoning=watched(options.on_reasoning),
        )
        try:
            result = _as_result(await maybe_await(self.inner.invoke(request, own_options)))
        except Exception as error:
            if isinstance(error, RelayError) or error in callers_errors:
                raise
            is_outage = isinstance(error, ConnectionError | TimeoutError)
            raise ModelInvocationError(
                "PROVIDER_UNAVAILABLE" if is_outage else "RUNTIME_FAILURE",
                f"{self.id} failed with {type(error).__name__}: {error}",
            ) from error
        offers_tools = request.tools and not request.forced_tool
        if offers_tools and not self.inner.capabilities().structured_tools:
            return result.with_warnings(_TOOLS_IGNORED)
        return result


def _as_result(returned: object) -> ModelInvocationResult:
    if not isinstance(returned, ModelInvocationResult | Mapping):
        raise TypeError(f"invoke returned {type(returned).__name__}, not a ModelInvocationResult")
    return ModelInvocationResult.model_validate(returned)
