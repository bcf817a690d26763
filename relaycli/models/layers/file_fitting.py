"""Images and PDFs, for back ends that take only some of them."""

from collections.abc import Awaitable, Callable, Collection

from relaycli.core.codes import PROMPT_TOO_LONG
from relaycli.core.errors import FilesTooLargeError, UnsendableFileError, UsageError
from relaycli.core.media import FileKind, FileLimits
from relaycli.core.runtime import DEFAULT_OPTIONS, Layer, ModelInvocationOptions, ModelRuntime
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult

AcceptedKinds = Callable[[ModelInvocationOptions], Awaitable[Collection[FileKind]]]


class FileFitting(Layer):
    """Converts the files that the back end would not take, or refuses before anything is paid."""

    def __init__(self, inner: ModelRuntime, accepted: AcceptedKinds, limits: FileLimits) -> None:
        super().__init__(inner)
        self._accepted = accepted
        self._limits = limits

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        if not request.files:
            return await self.inner.invoke(request, options)
        from relaycli.core.system.threads import in_daemon_thread
        from relaycli.files.documents.fitting import fitted_request

        with options.waiting():
            kinds = await self._accepted(options)
            try:
                fitted, warnings = await in_daemon_thread(
                    lambda: fitted_request(request, kinds, self._limits)
                )
            except UsageError as error:
                failure = UnsendableFileError(error.message)
                if isinstance(error, FilesTooLargeError):
                    failure.provider_code = PROMPT_TOO_LONG
                raise failure from None
        return (await self.inner.invoke(fitted, options)).with_warnings(*warnings)
