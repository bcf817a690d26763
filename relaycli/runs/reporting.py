"""Connecting calls and turns to the events of their run."""

from dataclasses import replace

from relaycli.core.events import Events
from relaycli.core.runtime import (
    DEFAULT_OPTIONS,
    Layer,
    ModelInvocationOptions,
    ModelRuntime,
    RoomFor,
)
from relaycli.core.types import ModelInvocationRequest, ModelInvocationResult
from relaycli.engine.session_options import SessionOptions


class Reporting(Layer):
    """Has the layers below it send their events to a run, with charges booked under `recipe`."""

    def __init__(
        self, inner: ModelRuntime, events: Events, recipe: str = "", room_for: RoomFor | None = None
    ) -> None:
        super().__init__(inner)
        self.events = events
        self.recipe = recipe
        self._room_for = room_for

    async def invoke(
        self, request: ModelInvocationRequest, options: ModelInvocationOptions = DEFAULT_OPTIONS
    ) -> ModelInvocationResult:
        context = options._context._replace(
            emit=self.events.emit, recipe=self.recipe, room_for=self._room_for
        )
        return await self.inner.invoke(request, options._replace(_context=context))


def reporting_to(events: Events, options: SessionOptions) -> SessionOptions:
    """Return the options of a turn whose notices and status become events."""
    return replace(options, on_notice=events.notice, on_status=events.emit)
