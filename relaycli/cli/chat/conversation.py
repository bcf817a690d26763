"""A chat's turns, and what they leave in its history."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from relaycli.cassette.store import Cassette
from relaycli.chat.saved import ChatState, SavedChat, route_of
from relaycli.chat.trimming import first_kept
from relaycli.cli import figures, output
from relaycli.cli.turns import withheld_notice
from relaycli.cli.view import TurnView, footer
from relaycli.config.model import Config
from relaycli.core.runtime import CancelToken
from relaycli.core.types import JsonModel, ModelMessage, ModelUsage
from relaycli.engine.job import session_options
from relaycli.engine.options import PrepareStep, SessionOptions
from relaycli.engine.pricing import Bill
from relaycli.engine.results import SendResult, StepResult
from relaycli.engine.runner import Runner
from relaycli.engine.toolbox import open_tools
from relaycli.engine.turn import Turn
from relaycli.tools.base import DiscoverableTool


class Conversation:
    def __init__(
        self,
        saved: SavedChat,
        state: ChatState,
        config: Config,
        cassette: Cassette,
        create_runner: Callable[[ChatState], Runner],
        settings: SessionOptions,
    ) -> None:
        """Of `settings`, only the approver and the step limit count; the rest is in `state`."""
        self.saved = saved
        self.state = state
        self.config = config
        self.cassette = cassette
        self.tools: Sequence[DiscoverableTool] = ()
        self.bill = Bill()
        self.attachments: list[str] = []
        self.unanswered: list[ModelMessage] | None = None
        """The messages of a turn that failed, from which `/retry` goes on."""
        self._create_runner = create_runner
        self._runner = create_runner(state)
        self._settings = settings
        self._servers = AsyncExitStack()
        self._last_usage: ModelUsage | None = None
        self._told: dict[str, object] = {}

    async def aclose(self) -> None:
        async with self._runner:
            await self._servers.aclose()

    async def use_tools(self, names: list[str]) -> None:
        await self._servers.aclose()
        self.tools, self.state.tools = (), []
        opening = open_tools(names, self.config, self.cassette)
        self.tools, self.state.tools = await self._servers.enter_async_context(opening), names

    async def use_model(self, target: str) -> None:
        state = replace(self.state, target=target, route=route_of(target, self.config))
        # A base URL and a key were given for one provider, and must not follow to another.
        if target.partition(":")[0] != self.state.target.partition(":")[0]:
            state.base_url = state.api_key_env = None
        previous, self._runner, self.state = self._runner, self._create_runner(state), state
        await previous.aclose()

    def set_history(self, messages: list[ModelMessage]) -> None:
        self.state.messages, self.unanswered, self._last_usage = messages, None, None

    def save(self) -> None:
        if self.state.messages or self.saved.exists:
            self.saved.save(self.state)

    def status(self) -> str:
        return figures.joined(
            self.state.target,
            figures.tokens(self.bill),
            figures.cost(self.bill),
            self._context_share(),
        )

    def with_message(self, text: str) -> list[ModelMessage]:
        content, self.attachments = "\n\n".join([*self.attachments, text]), []
        return [*self.state.messages, ModelMessage(role="user", content=content)]

    async def take_turn(
        self, messages: list[ModelMessage], cancel: CancelToken | None
    ) -> SendResult:
        """However the turn ends, the steps that it finished stay in the history."""
        self.unanswered = messages
        with TurnView(stream=output.is_terminal(output.STDOUT)) as view:
            options = view.watching(self._options(cancel, view))
            turn = Turn(self._runner, options, messages)
            if self._is_news("withheld", notice := withheld_notice(turn, options)) and notice:
                view.notice(notice)
            try:
                result = await turn.run()
                self.unanswered = None
            finally:
                self._keep(turn)
            if result.text and not view.has_shown_text:
                view.text(result.text)
        for warning in result.warnings:
            if self._is_news(warning, True):
                output.warn(warning)
        output.note(figures.joined(footer(result), self._context_share()))
        return result

    def _keep(self, turn: Turn) -> None:
        for step in turn.steps:
            self.bill.add(step.reply)
            self._last_usage = step.usage
        if turn.steps:
            self.state.messages = turn.messages
            if self.unanswered:
                self.unanswered = turn.messages
            self.save()

    def _options(self, cancel: CancelToken | None, view: TurnView) -> SessionOptions:
        return replace(
            session_options(self.state.target, self.config, self._settings.max_steps),
            system_prompt=self.state.system,
            tools=self.tools,
            approve=self._settings.approve,
            cancel=cancel,
            prepare_step=self._trimmer(view),
        )

    def _trimmer(self, view: TurnView) -> PrepareStep | None:
        if not (window := self._window):
            return None
        fixed: list[JsonModel] = [tool.declaration for tool in self.tools]
        fixed.append(ModelMessage(role="system", content=self.state.system or ""))

        def trim(messages: list[ModelMessage], _: Sequence[StepResult]) -> list[ModelMessage]:
            start = first_kept(messages, fixed, window)
            dropped = sum(message.role == "user" for message in messages[:start])
            if self._is_news("trimmed", dropped) and dropped:
                turns = figures.counted(dropped, "oldest turn")
                view.notice(f"Trimmed the {turns} to fit a context of {window:,} tokens")
            return messages[start:]

        return trim

    @property
    def _window(self) -> int | None:
        return self._runner.lead_profile(self.state.target).context_window_tokens

    def _context_share(self) -> str:
        if not (self._window and self._last_usage):
            return ""
        used = (self._last_usage.input_tokens or 0) + (self._last_usage.output_tokens or 0)
        return f"{used / self._window:.0%} of context"

    def _is_news(self, topic: str, fact: object) -> bool:
        known, self._told[topic] = self._told.get(topic), fact
        return fact != known
