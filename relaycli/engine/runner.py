"""`Runner`, which holds the stacks of named profiles, and `send`, which takes a turn on one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic import ValidationError

from relaycli.config.schema import CompositeProfile, ModelProfile, Profile, profile_kind
from relaycli.config.targets import candidates_of
from relaycli.core.errors import UsageError
from relaycli.core.json_model import faults_of
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import CancelToken, ModelRuntime
from relaycli.core.schemas.answer import require_usable
from relaycli.engine.credentials import Credentials
from relaycli.engine.history import MessageLike
from relaycli.engine.results import SendResult
from relaycli.engine.servers import source_of
from relaycli.engine.session_options import SessionOptions
from relaycli.engine.stack import LazyStack, fingerprint
from relaycli.engine.turn import Turn, TurnContext
from relaycli.models.layers.queue import share_rate
from relaycli.store.records import Source

if TYPE_CHECKING:
    from relaycli.engine.recipe import Recipe
    from relaycli.store.cassette import Cassette


ProfileLike = Profile | ModelRuntime | Mapping[str, Any]


class Runner:
    """Runs calls on named profiles. Each back end and its queue are built when first used.

    A profile is a mapping, a `ModelProfile`, a `CompositeProfile` or any `ModelRuntime`. A target
    is a profile's name, or `PROFILE:MODEL`. `secrets` holds keys under the name of their variable
    (`OPENAI_API_KEY`) or provider (`openai`); the environment is never consulted.
    """

    def __init__(
        self,
        profiles: Mapping[str, ProfileLike] | None = None,
        secrets: Mapping[str, str | None] | None = None,
        *,
        cassette: "Cassette | None" = None,
    ) -> None:
        self.profiles = {name: _as_profile(name, given) for name, given in (profiles or {}).items()}
        self.cassette = cassette
        self.credentials = Credentials(secrets or {})
        self._candidates: dict[str, dict[str, ModelProfile]] = {}
        self._stacks: list[LazyStack] = []
        self._runtimes: dict[str, ModelRuntime] = {}
        self._live_stacks: dict[str, ModelRuntime] = {}
        for name in self.profiles:
            self.candidates(name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close connections and unload embedded models. Runtimes given as profiles stay open."""
        with anyio.CancelScope(shield=True):
            for stack in self._stacks:
                await stack.aclose()

    async def run(
        self,
        recipe: "Recipe[...]",
        args: Sequence[Any] = (),
        *,
        scope: str | None = None,
        cancel: CancelToken | None = None,
    ) -> SendResult:
        """Send the prompt that `recipe` makes of `args`, as a turn with no history."""
        prompt = recipe.prompt(args) if isinstance(args, str) else recipe.prompt(*args)
        return await send(self, recipe.options(scope, cancel), [*recipe.earlier_turns(), prompt])

    def candidates(self, target: str) -> dict[str, ModelProfile]:
        """Return the models that may answer for a target, by name and in order."""
        if target not in self._candidates:
            self._candidates[target] = candidates_of(target, self.profiles)
        return self._candidates[target]

    def lead_profile(self, target: str) -> ModelProfile:
        """Return a target's first candidate, whose settings apply to a whole turn."""
        return next(iter(self.candidates(target).values()))

    def concurrency(self, target: str) -> int:
        """Return how many calls at once it takes to keep any of a target's candidates busy."""
        return max(profile.max_concurrent for profile in self.candidates(target).values())

    def fingerprints(self, target: str) -> dict[str, str]:
        """Return the fingerprint by which cassettes know each of a target's candidates."""
        return {name: fingerprint(profile) for name, profile in self.candidates(target).items()}

    def runtime(self, target: str) -> ModelRuntime:
        """Return a target's whole stack: cassette, fallback, retries, queue and timeout."""
        if target not in self._runtimes:
            self._runtimes[target] = with_cassette(self, target, partial(live_stack, self, target))
        return self._runtimes[target]

    @cached_property
    def redactor(self) -> Redactor:
        """Masks the keys that this runner knows."""
        return self.credentials.redactor(self.profiles.values())

    def _build(self, target: str) -> ModelRuntime:
        stacks = {name: self._stack(name, each) for name, each in self.candidates(target).items()}
        if not isinstance(self.profiles.get(target), CompositeProfile):
            return stacks[target]
        from relaycli.models.layers.fallback import Fallback

        return Fallback(stacks)

    def _stack(self, name: str, profile: ModelProfile) -> LazyStack:
        namesakes = [stack for stack in self._stacks if stack.name == name]
        if same := next((stack for stack in namesakes if stack.profile == profile), None):
            return same
        stack = LazyStack(name, profile, self.credentials)
        # Another size of queue, for one batch, still draws on the same account.
        if twin := next((s for s in namesakes if s.profile.base_url == profile.base_url), None):
            share_rate(stack.queue, twin.queue)
        self._stacks.append(stack)
        return stack


def derive_runner(
    parent: Runner,
    overrides: Mapping[str, ModelProfile] | None = None,
    cassette: "Cassette | None" = None,
) -> Runner:
    """Make a runner with other profiles or a cassette. Closing `parent` closes it too.

    Profiles that are the same in both share one queue and one back end.
    """
    runner = Runner({**parent.profiles, **(overrides or {})}, cassette=cassette)
    runner.credentials, runner._stacks = parent.credentials, parent._stacks
    return runner


def live_stack(runner: Runner, target: str) -> ModelRuntime:
    """Return the part of a target's stack that is below the cassette."""
    if target not in runner._live_stacks:
        runner._live_stacks[target] = runner._build(target)
    return runner._live_stacks[target]


def with_cassette(
    runner: Runner, target: str, live: Callable[[], ModelRuntime], *, is_scored: bool = False
) -> ModelRuntime:
    """Put the runner's cassette, if it has one, around the runtime that `live` returns."""
    if runner.cassette is None:
        return live()
    from relaycli.store.layer import CassetteRuntime

    runner.cassette.masks.add_keys(runner.redactor.keys)
    sources = sources_of(runner, target)
    return CassetteRuntime(runner.cassette, target, sources, live, is_scored=is_scored)


def sources_of(runner: Runner, target: str) -> dict[str, Source]:
    """Return who answers for each of a target's candidates. On replay, any server fits."""
    is_replay = runner.cassette is not None and runner.cassette.mode == "replay"
    credentials = None if is_replay else runner.credentials
    return {name: source_of(each, credentials) for name, each in runner.candidates(target).items()}


def turn_context(runner: Runner, target: str) -> TurnContext:
    """Return what a turn on `target` needs."""
    profile = runner.lead_profile(target)
    return TurnContext(runner.runtime(target), profile, runner.cassette, runner.redactor)


async def send(
    runner: Runner, options: SessionOptions, messages: Iterable[MessageLike]
) -> SendResult:
    """Advance a conversation by one turn. Nothing is kept, and `messages` is not changed.

    Strings are the user's messages, and messages in OpenAI's or Anthropic's shape are converted.
    Text that falls short is returned, and `shortfall` says how. With a schema, any shortfall raises
    `IncompleteAnswerError`.
    """
    if options.schema is not None:
        require_usable(options.schema)
    result = await Turn(turn_context(runner, options.profile), options, messages).run()
    if options.schema is not None:
        result.raise_for_shortfall()
    return result


def _as_profile(name: str, given: ProfileLike) -> Profile:
    """Validate a profile that is given as a mapping or a runtime. `name` is for errors."""
    if isinstance(given, ModelProfile | CompositeProfile):
        return given
    if not isinstance(given, Mapping | ModelRuntime):
        raise UsageError(
            f"{name}: a profile is a mapping, or a runtime with id, capabilities() and invoke();"
            f" this is of type {type(given).__name__}"
        )
    fields = {"runtime": given} if isinstance(given, ModelRuntime) else dict(given)
    try:
        if "runtime" in fields:
            from relaycli.engine.runtime_profile import RuntimeProfile

            model = getattr(fields["runtime"], "id", "runtime")
            return RuntimeProfile.model_validate({"model": model, **fields})
        return profile_kind(fields).model_validate(fields)
    except ValidationError as error:
        raise UsageError("\n".join(faults_of(error, name))) from None
