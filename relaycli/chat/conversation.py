"""A chat in progress: its model, its tools, and what each turn leaves in its history."""

from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from relaycli.chat.saved import ChatState, SavedChat, servers_digest
from relaycli.chat.trimming import cache_friendly_start, first_kept
from relaycli.core.advice import Advice, advised
from relaycli.core.errors import UsageError
from relaycli.core.file_part import FilePart, files_for
from relaycli.core.json_model import JsonModel
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.tasks import MaybeAwaitable
from relaycli.core.plumbing.text import counted
from relaycli.core.runtime import PromptReuse
from relaycli.core.types import ModelInvocationResult, ModelMessage, ModelToolCall
from relaycli.engine.pricing import prompt_size
from relaycli.engine.requests import withheld_notice
from relaycli.engine.results import SendResult, StepResult
from relaycli.engine.runner import Runner
from relaycli.engine.session_options import PrepareStep
from relaycli.engine.toolbox import open_tools, require_no_approval, require_tools
from relaycli.engine.tools.base import DiscoverableTool
from relaycli.engine.turn import Turn
from relaycli.files.documents.illustrated import files_of
from relaycli.files.documents.reading import InputReader, under_name
from relaycli.project.keywords import require_temperature
from relaycli.project.project import Project
from relaycli.runs.run import Run
from relaycli.store.upkeep import rewrite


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
        state = replace(
            self.state, target=target, route=servers_digest(target, self.project.config)
        )
        # A base URL, a key and options were given for one provider, and must not follow to another.
        if target.partition(":")[0] != self.state.target.partition(":")[0]:
            state.base_url, state.api_key_env, state.options = None, None, {}
        previous = self._runner
        self._runner = self._runner_for(state)
        self.state = state
        await previous.aclose()  # Unloads an embedded model. What is still needed is rebuilt.

    def attach(self, path: Path, name: str, reader: InputReader) -> str | FilePart:
        """Add a file to the next message, a text under `name`. Return what was read."""
        content = reader.read_file(path)
        if isinstance(content, str):
            self._attachments.append(under_name(name, content))
        self._attachments += files_of(content)
        return content

    def with_message(self, text: str) -> list[ModelMessage]:
        """Return the messages for a turn that sends `text` and the attachments."""
        given, self._attachments = [*self._attachments, text], []
        text = "\n\n".join(each for each in given if isinstance(each, str))
        files = files_for(text, [each for each in given if isinstance(each, FilePart)])
        return [*self.state.messages, ModelMessage.from_user(text, files)]

    def retry_messages(self) -> list[ModelMessage]:
        """Return the messages for a turn that gets a new answer to the last message."""
        return self._unanswered or self.state.messages[: self._last_turn_start() + 1]

    def undo(self) -> None:
        """Forget the last turn, even one that failed before it reached the history."""
        messages = self.state.messages
        never_kept = len(self._unanswered or ()) > len(messages)
        self._set_history(messages if never_kept else messages[: self._last_turn_start()])

    def clear(self) -> None:
        """Forget the history and the attachments."""
        self._set_history([])
        self._attachments = []

    def save(self) -> None:
        """Save the chat, unless it is new and empty."""
        if self.state.messages or self.saved.exists:
            self.saved.save(self.state)

    def export(self, path: Path) -> None:
        """Add the calls in this chat's cassette to the cassette at `path`."""
        cassette = self._runner.cassette
        try:
            if cassette and cassette.path != self.saved.log_path:
                rewrite(path, [path, cassette.path])
            else:
                with self.saved.cassettes() as own:
                    rewrite(path, [path, *own])
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}") from None

    @property
    def context_used(self) -> float | None:
        """The share of the context window that the last step used, if that is known."""
        if not (self._window and (reply := self._last_reply)):
            return None
        return (prompt_size(reply) + (reply.usage.output_tokens or 0)) / self._window

    async def take_turn(self, messages: list[ModelMessage], **hooks: Any) -> SendResult:
        """Run a turn. However it ends, the steps that it finished stay in the history.

        `hooks` are `SessionOptions` fields, such as callbacks and a cancel token.
        """
        self._unanswered = messages
        options = replace(
            self.project.session_options(self.state.target, self._max_steps),
            system_prompt=self.state.system,
            tools=self.tools,
            approve=self._approve,
            temperature=self.state.temperature,
            **hooks,
        )
        reuse = PromptReuse(is_conversation=True)
        options = replace(options, prepare_step=self._trimmer(reuse))
        turn = self.run.turn(self._runner, options, messages, reuse=reuse)
        profile = self._runner.lead_profile(options.profile)
        self._notify_of_change("withheld", withheld_notice(options, profile, messages))
        try:
            result = await turn.run()
            self._unanswered = None
        finally:
            self._save_steps(turn)
        return result

    def _runner_for(self, state: ChatState) -> Runner:
        return self.project.runner(
            [state.target],
            base_url=state.base_url,
            api_key_env=state.api_key_env,
            options=state.options,
        )

    def _set_history(self, messages: list[ModelMessage]) -> None:
        self.state.messages, self._unanswered, self._last_reply = messages, None, None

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

    def _trimmer(self, reuse: PromptReuse) -> PrepareStep | None:
        window = self._window
        if not window:
            return None
        fixed: list[JsonModel] = [tool.declaration for tool in self.tools]
        fixed.append(ModelMessage(role="system", content=self.state.system or ""))

        def trim(messages: list[ModelMessage], _: Sequence[StepResult]) -> list[ModelMessage]:
            start = first_kept(messages, fixed, window)
            if self._runner.lead_profile(self.state.target).caches_prompts:
                # These go below the cassette, so that recordings fit with or without the cache.
                reuse.skipped = cache_friendly_start(messages, fixed, window) - start
            dropped = sum(message.role == "user" for message in messages[: start + reuse.skipped])
            turns = counted(dropped, "oldest turn")
            notice = f"Trimmed the {turns} to fit a context of {window:,} tokens"
            self._notify_of_change("trimmed", notice if dropped else "")
            return messages[start:]

        return trim

    @property
    def _window(self) -> int | None:
        return self._runner.lead_profile(self.state.target).context_window_tokens

    def _notify_of_change(self, topic: str, notice: str) -> None:
        """Pass a notice on, unless it is empty or repeats the last one on its topic."""
        if notice and notice != self._last_notices.get(topic):
            self.run.events.notice(notice)
        self._last_notices[topic] = notice


def resume_state(
    project: Project,
    state: ChatState,
    *,
    model: str | None = None,
    base_url: str | None = None,
    api_key_env: str | None = None,
    system: str | None = None,
    tools: list[str] | None = None,
    temperature: float | None = None,
    options: JsonObject | None = None,
) -> ChatState:
    """Apply options to a chat's state. Raises if its server has changed and no `model` is given."""
    require_temperature(temperature)
    target = project.choose_target(model, state.target)
    route = servers_digest(target, project.config)
    is_same_target = (target, route) == (state.target, state.route)
    if state.target and not (is_same_target or model):
        moved = f"'{target}' now leads to another server than it did when this chat was saved."
        raise UsageError(
            advised(moved, " To go on all the same, ", Advice.NAME_MODEL, f" {target}.")
        )
    return replace(
        state,
        target=target,
        route=route,
        base_url=base_url or (state.base_url if is_same_target else None),
        api_key_env=api_key_env or (state.api_key_env if is_same_target else None),
        system=state.system if system is None else system,
        tools=tools or state.tools,
        temperature=state.temperature if temperature is None else temperature,
        options=(state.options if is_same_target else {}) | (options or {}),
    )
