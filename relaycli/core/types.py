"""Requests, results and messages."""

import secrets
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, model_validator

from relaycli.core.errors import UnsendableFileError
from relaycli.core.file_part import FilePart
from relaycli.core.json_model import JsonModel, NotSerialized, Omittable, empty
from relaycli.core.media import FileKind
from relaycli.core.plumbing.jsontext import JsonObject, as_text
from relaycli.core.reasoning import split_reasoning
from relaycli.core.stop_reasons import NO_ENDING, stop_kind

_T = TypeVar("_T")

JsonSchema = JsonObject
ModelSource = Literal["provider-reported", "configured"]
Role = Literal["system", "user", "assistant", "tool"]


END_OF_MESSAGE = sys.maxsize
"""The `cache_mark` that takes in a whole message."""


@dataclass(frozen=True, slots=True)
class ProviderState:
    """What a provider wants echoed on the next step, such as thinking blocks. Opaque to others."""

    provider: str
    data: JsonObject

    def to_json(self) -> JsonObject:
        """Return it as cassettes and saved chats keep it."""
        return {"provider": self.provider, "data": self.data}


class TextPart(JsonModel):
    """A piece of text in a message."""

    type: Literal["text"] = "text"
    text: str


class ToolCallPart(JsonModel):
    """A tool call in an assistant's message."""

    type: Literal["tool-call"] = "tool-call"
    id: str
    name: str
    input: Any


class ToolResultPart(JsonModel):
    """The result of the tool call with the same `id`."""

    type: Literal["tool-result"] = "tool-result"
    id: str
    name: str
    output: Any
    is_error: Omittable[bool] = None


ModelMessageContentPart = Annotated[
    TextPart | FilePart | ToolCallPart | ToolResultPart, Field(discriminator="type")
]


class ModelMessage(JsonModel):
    """One message of a conversation. Its content is text, or a list of parts."""

    role: Role
    content: str | list[ModelMessageContentPart]
    provider_state: NotSerialized[ProviderState | None] = None
    cache_mark: NotSerialized[int | None] = None
    """Asks the provider to cache the prompt up to this many characters of the last text here."""

    @model_validator(mode="after")
    def _has_files_where_models_read_them(self) -> Self:
        if self.role in ("system", "assistant") and self.files:
            raise ValueError("a file goes in a user's or a tool's message")
        return self

    @classmethod
    def from_user(cls, text: str, files: Iterable[FilePart] = ()) -> Self:
        """Make a user's message. Files go before the text, where models read them best."""
        parts = list[ModelMessageContentPart](files)
        if not parts:
            return cls(role="user", content=text)
        return cls(role="user", content=[*parts, TextPart(text=text)] if text.strip() else parts)

    @property
    def parts(self) -> list[ModelMessageContentPart]:
        """The content as a list of parts, even where it is plain text."""
        return [TextPart(text=self.content)] if isinstance(self.content, str) else self.content

    @property
    def text(self) -> str:
        """The text parts, joined by line breaks."""
        if isinstance(self.content, str):
            return self.content
        return "\n".join(part.text for part in self._parts_of(TextPart))

    @property
    def shown(self) -> str:
        """The text, with each file's label in its place."""
        return self.with_files(lambda part: [TextPart(text=part.label)]).text

    @property
    def files(self) -> list[FilePart]:
        """The images and PDFs among the parts."""
        return list(self._parts_of(FilePart))

    def with_files(self, change: Callable[[FilePart], Iterable[TextPart | FilePart]]) -> Self:
        """Return this message with each file replaced by the parts that `change` gives for it."""
        if not self.files:
            return self
        groups = (change(part) if isinstance(part, FilePart) else [part] for part in self.parts)
        return self.replace(content=[part for group in groups for part in group])

    def with_file_facts(
        self, facts: JsonObject, source_of: Callable[[str], Callable[[], bytes] | None]
    ) -> Self:
        """Give a stored message's files their `facts` and sources back, both found by digest."""

        def restored(part: FilePart) -> list[FilePart]:
            own = {**facts.get(part.sha256, {}), **part.to_json(), "source": source_of(part.sha256)}
            return [FilePart.model_validate(own)]

        return self.with_files(restored)

    @property
    def tool_calls(self) -> list[ToolCallPart]:
        """The tool calls among the parts."""
        return list(self._parts_of(ToolCallPart))

    @property
    def tool_results(self) -> list[ToolResultPart]:
        """The tool results among the parts."""
        return list(self._parts_of(ToolResultPart))

    def state_for(self, provider: str) -> JsonObject:
        """The state that `provider` left on this message. Another provider's is never given."""
        state = self.provider_state
        return state.data if state and state.provider == provider else {}

    def _parts_of(self, kind: type[_T]) -> Iterator[_T]:
        if not isinstance(self.content, str):
            yield from (part for part in self.content if isinstance(part, kind))


class ModelTool(JsonModel):
    """A tool as the model is told of it: its name, purpose and the schema of its arguments."""

    name: str
    description: Omittable[str] = None
    input_schema: JsonSchema


class ModelToolChoice(JsonModel):
    """Whether the model may call a tool (`auto`), must (`required`), or must call `name`."""

    type: Literal["auto", "required", "tool"]
    name: Omittable[str] = None


class Sampling(JsonModel):
    """Portable sampling options. A back end warns of each one that it cannot pass on."""

    temperature: Omittable[float] = None
    top_p: Omittable[float] = None
    top_k: Omittable[int] = None
    stop_sequences: Omittable[list[str]] = None
    seed: Omittable[int] = None
    presence_penalty: Omittable[float] = None
    frequency_penalty: Omittable[float] = None


class ModelInvocationRequest(JsonModel):
    """Everything that is sent to a model. Cassettes know it by its digest."""

    messages: list[ModelMessage]
    tools: Omittable[list[ModelTool]] = None
    tool_choice: Omittable[ModelToolChoice] = None
    max_output_tokens: Omittable[int] = None
    metadata: Omittable[JsonObject] = None
    sampling: Omittable[Sampling] = None

    @property
    def forced_tool(self) -> ModelTool | None:
        """The one tool that the reply must call, if the choice leaves no other."""
        tools, choice = self.tools or [], self.tool_choice
        if choice is None or choice.type == "auto":
            return None
        if choice.type == "required":
            return tools[0] if len(tools) == 1 else None
        return next((tool for tool in tools if tool.name == choice.name), None)

    @property
    def files(self) -> list[FilePart]:
        """The images and PDFs in the messages."""
        return [part for message in self.messages for part in message.files]

    def require_files_among(self, kinds: Collection[FileKind], taker: str, cure: str = "") -> None:
        """Raise for a file of another kind, which the back end would drop in silence."""
        if part := next((part for part in self.files if part.kind not in kinds), None):
            raise UnsendableFileError(f"{taker} cannot take {part.label}. {cure}".rstrip())

    @property
    def prompt_text(self) -> str:
        """All the text in the messages, with what tools returned."""
        return "\n".join(
            message.text + "".join(as_text(result.output) for result in message.tool_results)
            for message in self.messages
        )

    def sampling_as(self, names: dict[str, str]) -> tuple[JsonObject, list[str]]:
        """Rename the sampling options to a back end's `names`, with a warning for each it lacks."""
        given = self.sampling.model_dump() if self.sampling else {}
        taken = {names[option]: value for option, value in given.items() if option in names}
        left = [option for option in given if option not in names]
        return taken, [unsupported_option(option) for option in left]


def unsupported_option(option: str) -> str:
    """Return the warning for a sampling option that a back end cannot take."""
    return f"UNSUPPORTED_OPTION: this back end takes no {option}"


def new_call_id() -> str:
    """Make an id for a tool call that came without one."""
    return f"call_{secrets.token_hex(12)}"


class ModelToolCall(JsonModel):
    """A call that the model asked for. Arguments that are not JSON stay the text they came as."""

    id: str
    name: str
    input: Any

    @classmethod
    def new(cls, name: str, arguments: Any) -> Self:
        """Make a call with a fresh id."""
        return cls(id=new_call_id(), name=name, input=arguments)


class ModelUsage(JsonModel):
    """Token counts and cost. What the back end did not report is `None`, never zero."""

    input_tokens: Omittable[int] = None
    output_tokens: Omittable[int] = None
    total_tokens: Omittable[int] = None
    cache_read_tokens: Omittable[int] = None
    cache_write_tokens: Omittable[int] = None
    cost_usd: Omittable[float] = None
    reasoning_tokens: Omittable[int] = None
    """Most providers count these in `output_tokens` too."""
    cache_write_1h_tokens: Annotated[Omittable[int], Field(alias="cacheWrite1hTokens")] = None
    """Those of `cache_write_tokens` that are kept for an hour, at a higher price."""
    input_audio_tokens: Omittable[int] = None
    output_audio_tokens: Omittable[int] = None
    output_image_tokens: Omittable[int] = None
    """These three are part of the input and output tokens, and have prices of their own."""
    web_searches: Omittable[int] = None
    file_searches: Omittable[int] = None
    other_charges: Omittable[int] = None
    """How much else the provider ran that is not priced by this model, such as another model."""

    @classmethod
    def total(cls, usages: Iterable["ModelUsage"]) -> Self:
        """Add up usages. A field stays `None` only if none of them reports it."""
        sums: JsonObject = {}
        for usage in usages:
            for name, amount in vars(usage).items():
                if amount is not None:
                    sums[name] = sums.get(name, 0) + amount
        return cls(**sums)


class Citation(JsonModel):
    """A page that a reply names as a source."""

    url: str
    title: str | None = None


class ModelInvocationResult(JsonModel):
    """One reply: its text and tool calls, who gave it, and what it used."""

    provider: str
    model: str
    model_source: Omittable[ModelSource] = None
    output_text: str
    tool_calls: list[ModelToolCall] = empty(list)
    usage: ModelUsage = Field(default_factory=ModelUsage)
    latency_ms: int | float = 0
    stop_reason: Omittable[str] = None
    warnings: Omittable[list[str]] = None
    citations: Omittable[list[Citation]] = None
    has_dropped_media: Omittable[bool] = None
    """Whether it held an image, a sound or a file, which relay cannot give."""
    service_tier: Omittable[str] = None
    """The tier that served it, if that is not the standard one."""

    reasoning: NotSerialized[str] = ""
    text_is_refusal: NotSerialized[bool] = False
    """Whether the provider sent `output_text` in its field for a refusal."""
    provider_state: NotSerialized[ProviderState | None] = None
    profile: NotSerialized[str | None] = None
    """The candidate that answered."""
    configured_model: NotSerialized[str] = ""
    """The model as its profile names it, which is how price lists know it."""
    replayed: NotSerialized[bool] = False
    batched: NotSerialized[bool] = False
    """Whether it came from the provider's batch service, at half the price."""
    batch_result_id: NotSerialized[str | None] = None
    """Which result of which batch it is, since several runs may collect the same one."""
    cache_saving_usd: NotSerialized[float | None] = None
    """What the provider's prompt cache saved, by the profile's own prices."""
    record_id: NotSerialized[str | None] = None
    """Ties the runs of `tool_calls` to this reply's record in a cassette."""

    @model_validator(mode="after")
    def _read_recorded_warning(self) -> Self:
        """Some recordings mark a stream that gave no stop reason with a warning."""
        warnings = [each for each in self.warnings or () if not each.startswith("NO_STOP_REASON")]
        if not self.warnings or warnings == self.warnings:
            return self
        result = self.replace(warnings=warnings or None)
        # Anthropic's streams open with usage, so theirs does not show that the end came.
        has_final_usage = self.usage.output_tokens and not self.provider.startswith("anthropic")
        if self.stop_reason or has_final_usage:
            return result
        return result.replace(stop_reason=NO_ENDING)

    @property
    def cut(self) -> bool:
        """Whether a limit ended the reply, or anything else that is not known to mean success."""
        return stop_kind(self.stop_reason) in ("limit", "other")

    @property
    def refused(self) -> bool:
        """Whether a refusal or a content filter ended the reply."""
        return stop_kind(self.stop_reason) == "refused"

    def with_warnings(self, *warnings: str) -> Self:
        """Return this reply with more warnings."""
        return self.replace(warnings=[*(self.warnings or ()), *warnings]) if warnings else self

    def with_reasoning_apart(self) -> Self:
        """This reply with a leading `<think>` block moved from its text to `reasoning`.

        Bare runtimes and some recordings leave one there. Other markers may be the answer's own.
        """
        if not self.output_text.lstrip().startswith("<think>"):
            return self
        reasoning, text = split_reasoning(self.output_text)
        return self.replace(output_text=text, reasoning=self.reasoning + reasoning)

    def to_message(self) -> ModelMessage:
        """This reply as the next message of its conversation."""
        content: str | list[ModelMessageContentPart] = self.output_text
        if self.tool_calls:
            content = [TextPart(text=self.output_text)] if self.output_text else []
            content += [ToolCallPart(id=c.id, name=c.name, input=c.input) for c in self.tool_calls]
        return ModelMessage(role="assistant", content=content, provider_state=self.provider_state)


class ModelRuntimeCapabilities(JsonModel):
    """What a runtime says that it supports. `relay conformance` checks the claims."""

    structured_tools: bool
    streaming: bool
    abort: bool
    usage: bool
    structured_tools_fidelity: Omittable[Literal["native", "prompted", "unavailable"]] = None
    output_token_limit_fidelity: Omittable[Literal["native", "approximated", "unavailable"]] = None
    physical_batch: Omittable[bool] = None
    max_batch_size: Omittable[int] = None

    @classmethod
    def native(cls, *, streaming: bool) -> Self:
        """Declare a back end that itself takes tools, enforces a token limit and reports usage."""
        return cls(
            structured_tools=True,
            structured_tools_fidelity="native",
            output_token_limit_fidelity="native",
            streaming=streaming,
            abort=True,
            usage=True,
        )


class InvocationReplayRecord(JsonModel):
    """A request, its digest and its result, as the npm package also records them."""

    schema_version: Literal[1] = 1
    request_digest: str
    request: ModelInvocationRequest
    result: ModelInvocationResult
