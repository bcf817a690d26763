"""A chat in progress: its model, its tools, and what each turn leaves in its history."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from relaycli.chat.saved import ChatState, SavedChat, servers_digest
from relaycli.chat.summary import summarise
from relaycli.chat.transcript import as_markdown
from relaycli.chat.trimming import Trimmer, characters_within
from relaycli.core.advice import advised
from relaycli.core.errors import ModelInvocationError, UsageError
from relaycli.core.file_part import FilePart, files_for
from relaycli.core.json_model import JsonModel
from relaycli.core.plumbing.tasks import MaybeAwaitable
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import CancelToken
from relaycli.core.types import ModelInvocationResult, ModelMessage, ModelToolCall
from relaycli.engine.pricing import prompt_size
from relaycli.engine.requests import withheld_notice
from relaycli.engine.results import SendResult, StepResult
from relaycli.engine.runner import Runner
from relaycli.engine.session_options import SessionOptions
from relaycli.engine.toolbox import open_tools, require_no_approval, require_tools
from relaycli.engine.tools.base import DiscoverableTool
from relaycli.engine.turn import Turn
from relaycli.engine.windows import is_too_long, window_named_in
from relaycli.files.given import GivenFile
from relaycli.project.project import Project
from relaycli.runs.run import Run

_TOO_LONG_ALONE = "\nThe last turn is too long even alone. Shorten it, or choose another model."


class Conversation:
    """Takes turns on a project's runner, and saves the chat after each one."""

    def __init__(
        self,
        project: Project,
        run: Run,
        saved: SavedChat,
        state: ChatState,
        max_steps: int | None = None,
        approve: Callable[[ModelToolCall], MaybeAwaitable[bool]] | None = None,
    ) -> None:
        self.project = project
        self.run = run
        self.saved = saved
        self.state = state
        self.tools: Sequence[DiscoverableTool] = ()
        self.typed = ""
        """The latest message as the user wrote it, without its files."""
        self._max_steps = max_steps
        self._approve = approve
        self._runner = self._runner_for(state)
        self._servers = AsyncExitStack()
        self._attachments: list[str | FilePart] = []
        self._unanswered: list[ModelMessage] | None = None
        """The messages of a turn that failed, from which a retry goes on."""
        self._last_reply: ModelInvocationResult | None = None
        self._last_notices: dict[str, str] = {}

    async def aclose(self) -> None:
        """Stop the tools' servers."""
        await self._servers.aclose()

    async def use_tools(self, names: list[str]) -> None:
        """Replace the tools. A name that cannot be used leaves the old ones in place."""
        require_tools(names, self.project.config)
        cassette = self._runner.cassette
        is_replay = cassette is not None and cassette.mode == "replay"
        if not self._approve and not is_replay:
            require_no_approval(names, self.project.config)
        await self._servers.aclose()
        self.tools, self.state.tools = (), []
        opening = open_tools(names, self.project.config, cassette, self._runner.credentials)
        self.tools, self.state.tools = await self._servers.enter_async_context(opening), names

    async def use_model(self, target: str) -> None:
        """Switch to another model, keeping the history."""
        route = servers_digest(target, self.project.config)
        state = replace(self.state, target=target, route=route, learned_window=None)
        # A base URL, a key and options were given for one provider, and must not follow to another.
        if target.partition(":")[0] != self.state.target.partition(":")[0]:
            state.base_url, state.api_key_env, state.options = None, None, {}
        previous = self._runner
        self._runner = self._runner_for(state)
        self.state = state
        await previous.aclose()  # Unloads an embedded model. What is still needed is rebuilt.

    def attach(self, files: Sequence[GivenFile]) -> None:
        """Add files to the next message, each text under its name."""
        for file in files:
            self._attachments += [*file.texts(named=True), *file.attachments]

    def with_message(self, text: str, *files: FilePart) -> list[ModelMessage]:
        """Return the messages for a turn that sends `text` and the attachments.

        A message that is still unanswered becomes its start, since some models demand that roles
        alternate.
        """
        given, history = [*self._attachments, *files, text], self.state.messages
        self._attachments, self.typed = [], text
        if self.state.is_unanswered:
            *history, waiting = history
            pieces = f"\n\n{waiting.text}\n\n"
            new = [
                each
                for each in given
                if each not in waiting.files and f"\n\n{each}\n\n" not in pieces
            ]
            given = [*waiting.files, waiting.text, *new]
        text = "\n\n".join(each for each in given if isinstance(each, str))
        parts = files_for(text, [each for each in given if isinstance(each, FilePart)])
        return [*history, ModelMessage.from_user(text, parts)]

    def add_message(self, text: str) -> list[ModelMessage]:
        """Like `with_message`, and save it at once, so that it stays however its turn ends."""
        self._set_history(self.with_message(text))
        self.save()
        return self.state.messages

    @property
    def last_message(self) -> ModelMessage | None:
        """The user's latest message."""
        return next((each for each in reversed(self.state.messages) if each.role == "user"), None)

    def change_last_message(self, text: str) -> list[ModelMessage]:
        """Give the user's latest message another text, and forget its answer."""
        start = self._last_turn_start()
        files = files_for(text, self.state.messages[start].files)
        self._set_history([*self.state.messages[:start], ModelMessage.from_user(text, files)])
        self.typed = text
        return self.state.messages

    def retry_messages(self) -> list[ModelMessage]:
        """Return the messages for a turn that gets a new answer to the last message."""
        if self._unanswered:
            return self._unanswered
        start = self._last_turn_start()
        self._drop_summary_past(start)
        return self.state.messages[: start + 1]

    def undo(self) -> None:
        """Forget the last turn, even one that failed before it reached the history."""
        messages = self.state.messages
        never_kept = len(self._unanswered or ()) > len(messages)
        self._set_history(messages if never_kept else messages[: self._last_turn_start()])

    def clear(self) -> None:
        """Forget the history and the attachments."""
        self._set_history([])
        self._attachments = []

    async def compact(self, cancel: CancelToken) -> int:
        """From now on, send a summary in place of all turns but the last. Return their number."""
        state = self.state
        end = state.turn_starts[-1] if state.messages else 0
        if end <= state.summarised:
            raise UsageError("There is no older turn to summarise")
        options = replace(self.project.session_options(state.target), cancel=cancel)

        async def ask(text: str) -> str:
            result = await self.run.turn(self._runner, options, [text]).run()
            result.raise_for_shortfall()
            return result.text

        older = as_markdown(state.to_send(state.messages[:end]))
        part_length = characters_within(self._window) if self._window else None
        state.summary = await summarise(older, ask, part_length)
        state.summarised, self._last_reply = end, None
        return len(state.turn_starts) - 1

    def save(self) -> None:
        """Save the chat, unless it is new and empty."""
        if self.state.messages or self.saved.exists:
            self.saved.save(self.state)

    @property
    def named_cassette(self) -> Path | None:
        """The cassette that the user named, if the calls do not go to the chat's own."""
        cassette = self._runner.cassette
        return cassette.path if cassette and cassette.path != self.saved.log_path else None

    @property
    def context_used(self) -> float | None:
        """The share of the context window that the last step used, if that is known."""
        if not (self._window and (reply := self._last_reply)):
            return None
        return (prompt_size(reply) + (reply.usage.output_tokens or 0)) / self._window

    async def take_turn(
        self, messages: list[ModelMessage], options: SessionOptions | None = None, **hooks: Any
    ) -> SendResult:
        """Run a turn. However it ends, the steps that it finished stay in the history.

        The chat's own settings go over `options`. `hooks` are more fields, such as callbacks.
        """
        self._unanswered = messages
        options = replace(
            options or self.project.session_options(self.state.target, self._max_steps),
            system_prompt=self.state.system,
            tools=self.tools,
            approve=self._approve,
            temperature=self.state.temperature,
            **hooks,
        )
        profile = self._runner.lead_profile(options.profile)
        self._notify_of_change("withheld", withheld_notice(options, profile, messages))
        fixed: list[JsonModel] = [tool.declaration for tool in self.tools]
        fixed.append(ModelMessage(role="system", content=self.state.system or ""))
        trimmer = Trimmer(profile, fixed, self.state.learned_window)
        options = replace(options, prepare_step=lambda history, _: self._fit(history, trimmer))
        steps: list[StepResult] = []
        while True:
            turn = self.run.turn(self._runner, options, messages, reuse=trimmer.reuse)
            try:
                result = await turn.run()
            except ModelInvocationError as error:
                if not is_too_long(error):
                    raise
                if not trimmer.narrow(window_named_in(error)):
                    error.message = advised(error.message, _TOO_LONG_ALONE)
                    raise
                messages = turn.messages
                steps += turn.steps
            else:
                self.state.learned_window, self._unanswered = trimmer.learned_window, None
                return replace(result, steps=[*steps, *result.steps])
            finally:
                self._save_steps(turn)

    def _fit(self, history: list[ModelMessage], trimmer: Trimmer) -> list[ModelMessage]:
        messages = trimmer.trim(self.state.to_send(history))
        notice = ""
        if trimmer.dropped_turns:
            turns = counted(trimmer.dropped_turns, "oldest turn")
            notice = f"Trimmed the {turns} to fit a context of {trimmer.window:,} tokens"
            notice += "; /compact sends a summary instead"
        self._notify_of_change("trimmed", notice)
        return messages

    def _runner_for(self, state: ChatState) -> Runner:
        return self.project.runner(
            [state.target],
            base_url=state.base_url,
            api_key_env=state.api_key_env,
            options=state.options,
        )

    def _set_history(self, messages: list[ModelMessage]) -> None:
        self.state.messages, self._unanswered, self._last_reply = messages, None, None
        self._drop_summary_past(len(messages))

    def _drop_summary_past(self, count: int) -> None:
        """Go back to the turns themselves, if the summary covers more messages than will stay."""
        if count < self.state.summarised:
            self.state.summary, self.state.summarised = "", 0

    def _last_turn_start(self) -> int:
        if not self.state.turn_starts:
            raise UsageError("There is no turn yet")
        return self.state.turn_starts[-1]

    def _save_steps(self, turn: Turn) -> None:
        if turn.steps:
            self._last_reply = turn.steps[-1].reply
            self.state.messages = turn.messages
            if self._unanswered:
                self._unanswered = turn.messages
            self.save()

    @property
    def _window(self) -> int | None:
        stated = self._runner.lead_profile(self.state.target).context_window_tokens
        return self.state.learned_window or stated

    def _notify_of_change(self, topic: str, notice: str) -> None:
        """Pass a notice on, unless it is empty or repeats the last one on its topic."""
        if notice and notice != self._last_notices.get(topic):
            self.run.events.notice(notice)
        self._last_notices[topic] = notice
