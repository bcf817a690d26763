"""Named profiles, and the stacks of runtimes that serve them."""

from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, Self

import anyio
from pydantic import ValidationError

from relaycli.cassette.layer import CassetteRuntime
from relaycli.cassette.store import Cassette
from relaycli.config.schema import CompositeProfile, ModelProfile, Profile, profile_kind
from relaycli.config.targets import candidates_of
from relaycli.core.errors import UsageError
from relaycli.core.redaction import Redactor
from relaycli.core.runtime import CancelToken, ModelRuntime
from relaycli.engine.credentials import Credentials
from relaycli.engine.recipe import Recipe
from relaycli.engine.results import SendResult
from relaycli.engine.stack import Candidate, fingerprint
from relaycli.engine.turn import send
from relaycli.layers.fallback import Fallback


class Runner:
    """Builds each provider and its queue when first used, and shares them with no other runner.

    A target is a profile's name, or `PROFILE:MODEL`. `secrets` holds keys under the name of their
    variable (`OPENAI_API_KEY`) or provider (`openai`); the environment is never consulted.
    """

    def __init__(
        self,
        profiles: Mapping[str, Profile | Mapping[str, Any]] | None = None,
        secrets: Mapping[str, str | None] | None = None,
        *,
        cassette: Cassette | None = None,
    ) -> None:
        self.profiles = {name: _typed(name, fields) for name, fields in (profiles or {}).items()}
        self.cassette = cassette
        self.credentials = Credentials(secrets or {})
        self._targets: dict[str, dict[str, ModelProfile]] = {}
        self._candidates: dict[str, Candidate] = {}
        self._runtimes: dict[str, ModelRuntime] = {}
        for name in self.profiles:
            self.candidates(name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Close connections, and unload embedded models."""
        with anyio.CancelScope(shield=True):
            for candidate in self._candidates.values():
                await candidate.aclose()

    async def run(
        self,
        recipe: Recipe[...],
        args: Sequence[Any] = (),
        *,
        scope: str | None = None,
        cancel: CancelToken | None = None,
    ) -> SendResult:
        """Send the prompt that `recipe` makes of `args`, as a turn with no history."""
        prompt = recipe.prompt(args) if isinstance(args, str) else recipe.prompt(*args)
        return await send(self, recipe.options(scope, cancel), [prompt])

    def candidates(self, target: str) -> dict[str, ModelProfile]:
        """The models that may answer for a target, by name and in order."""
        if target not in self._targets:
            self._targets[target] = candidates_of(target, self.profiles)
        return self._targets[target]

    def lead_profile(self, target: str) -> ModelProfile:
        """The first candidate, whose settings steer a turn before anyone has answered."""
        return next(iter(self.candidates(target).values()))

    def concurrency(self, target: str) -> int:
        """How many calls at once it takes to keep any of a target's candidates busy."""
        return max(profile.max_concurrent for profile in self.candidates(target).values())

    def fingerprints(self, target: str) -> dict[str, str]:
        return {name: fingerprint(profile) for name, profile in self.candidates(target).items()}

    def runtime(self, target: str) -> ModelRuntime:
        """The whole stack for a target: cassette, fallback, retries, queue and timeout."""
        if target not in self._runtimes:
            live = cache(lambda: self._live(target))
            self._runtimes[target] = (
                CassetteRuntime(self.cassette, target, self.fingerprints(target), live)
                if self.cassette
                else live()
            )
        return self._runtimes[target]

    @cached_property
    def redactor(self) -> Redactor:
        return self.credentials.redactor(self.profiles.values())

    def _live(self, target: str) -> ModelRuntime:
        stacks = {
            name: self._candidates.setdefault(name, Candidate(name, profile, self.credentials))
            for name, profile in self.candidates(target).items()
        }
        composite = isinstance(self.profiles.get(target), CompositeProfile)
        return Fallback(stacks) if composite else stacks[target]


def _typed(name: str, fields: Profile | Mapping[str, Any]) -> Profile:
    try:
        return (
            profile_kind(dict(fields)).model_validate(fields)
            if isinstance(fields, Mapping)
            else fields
        )
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, (name, *e['loc'])))}: {e['msg']}" for e in error.errors())
        raise UsageError("\n".join(faults)) from None
