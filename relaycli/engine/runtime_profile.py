"""A profile around a runtime that the caller built."""

from typing import Any, NoReturn

from pydantic import InstanceOf, field_validator

from relaycli.config.schema import ModelProfile
from relaycli.core.errors import UsageError
from relaycli.core.runtime import Layer, ModelRuntime
from relaycli.models.backends.provider import PROGRAM_KEYS, SERVER_KEYS, Provider


class RuntimeProfile(ModelProfile):
    """Gives a runtime the settings of a profile. `model` is the runtime's id."""

    provider: str = "runtime"
    runtime: InstanceOf[ModelRuntime]

    @field_validator(*SERVER_KEYS, *PROGRAM_KEYS, "api")
    @classmethod
    def _check_provider_takes_key(cls, value: Any) -> NoReturn:  # type: ignore[override]
        raise ValueError("a runtime that is already built has no use for this; remove it")

    def with_model(self, model: str) -> NoReturn:
        raise UsageError(f"'{self.model}' is a runtime, so it cannot be asked for '{model}'")

    @property
    def provider_record(self) -> Provider:
        return Provider(lambda _: _Borrowed(self.runtime))


class _Borrowed(Layer):
    """Keeps the stack from closing a runtime that it did not build."""

    async def aclose(self) -> None:
        pass
