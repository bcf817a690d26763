"""A single run that is the next turn of a conversation."""

from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from relaycli.chat.conversation import Conversation
from relaycli.core.events import Answered, Asked
from relaycli.core.file_part import FilePart
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult
from relaycli.runs.single import SingleRun, as_row
from relaycli.runs.tasks.prompt import PromptTask


class FollowUp(SingleRun):
    """Takes its input as a run does, and has the chat answer it. A failure leaves no message."""

    def __init__(self, chat: Conversation, job: Job, piped: str | FilePart) -> None:
        history = chat.state.to_send(chat.state.messages)
        job, values, files = as_row(job._replace(earlier_turns=history), piped)
        super().__init__(chat.run, PromptTask(job), values, files, fresh=False)
        self._chat = chat

    async def answer(self, hooks: Mapping[str, Any] | None = None) -> SendResult:
        chat, prompt = self._chat, self.input
        self.run.events.emit(Asked(prompt.text))
        async with aclosing(chat):
            await chat.use_tools(chat.state.tools)
            with self.run.within_budget():
                messages = chat.with_message(prompt.text, *prompt.files)
                result = await chat.take_turn(messages, self.task.job.options, **(hooks or {}))
        self.run.events.emit(Answered(result.text))
        return result
