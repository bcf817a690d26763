"""`Project`: the one place where profiles files and options become work."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

from relaycli.config.discovery import default_target
from relaycli.config.generation import generation_of, given_generation
from relaycli.config.history import chosen_history
from relaycli.config.recipes import RecipeSettings
from relaycli.core.durations import seconds_to_wait
from relaycli.core.errors import require_counts
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.limits import DEFAULT_WAIT_SECONDS
from relaycli.core.plumbing.tasks import is_interruption
from relaycli.core.redaction import secrets_among
from relaycli.engine.front_end import CassetteChoice, FrontEnd, PathLike
from relaycli.engine.job import Job
from relaycli.engine.results import SendResult
from relaycli.engine.runner import Runner, derive_runner
from relaycli.engine.session_options import SessionOptions
from relaycli.models.backends.registry import DEMO_TARGET
from relaycli.models.layers.retry import RETRY_TRANSIENT
from relaycli.project.active_runs import ActiveRuns
from relaycli.project.call_keywords import CassetteKeywords
from relaycli.project.cassettes import Cassettes
from relaycli.project.keywords import (
    BatchKeywords,
    EvalKeywords,
    Hooks,
    RunOptions,
    check_keywords,
    split_keywords,
    with_signature,
)
from relaycli.project.overrides import (
    approver,
    call_hook,
    inherited_options,
    options_among,
    overridden_profiles,
)
from relaycli.project.sources import (
    RecipeLike,
    answer_schema,
    bind_recipe,
    earlier_turns,
    input_reader,
    named_files,
    with_mcp_servers,
)
from relaycli.project.tasks import single_run
from relaycli.project.unconfigured import demo_target, no_model_error
from relaycli.runs.batch.options import BatchOptions, RowOptions
from relaycli.runs.logger import Logger
from relaycli.runs.run import Run

if TYPE_CHECKING:
    from relaycli.evals.scores import EvalScore
    from relaycli.runs.batch.batch import Batch
    from relaycli.runs.batch.forecast import Forecast
    from relaycli.runs.batch.inputs import RowSource
    from relaycli.store.cassette import Cassette

_DEFAULT_MAX_STEPS = 10


class Project:
    """Runs the recipes of a profiles file as the `relay` command does, with the same defaults.

    Without `profiles_file`, it finds `relay.yaml` as the command does, and a file that was found
    needs the same approval. `cassette` is an open `Cassette`, or a path to replay from and record
    to. Keys come from the environment. All runs of one project share its queues and connections.
    With `history`, they go into the log, as the command's do.
    """

    def __init__(
        self,
        profiles_file: PathLike | None = None,
        cassette: "PathLike | Cassette | CassetteChoice | None" = None,
        *,
        front_end: FrontEnd | None = None,
        history: bool = False,
    ) -> None:
        self._front_end = front_end or FrontEnd()
        loaded = self._front_end.load_config(Path(profiles_file) if profiles_file else None)
        self.config = loaded.config
        self._approval = loaded.approval
        self.history = chosen_history(self.config, self._front_end.warn) if history else "off"
        if not isinstance(cassette, CassetteChoice):
            cassette = CassetteChoice.from_options(cassette=cassette)
        self._cassettes = Cassettes(cassette, self._front_end, self.config.masks)
        self._runs = ActiveRuns()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        await self._close(at_once=is_interruption(error))

    async def aclose(self) -> None:
        """Close connections, embedded models, and the cassette unless it was given open.

        Runs that are still going send nothing more, and their calls in flight get time to finish.
        """
        await self._close(at_once=False)

    async def run(
        self,
        recipe: RecipeLike,
        text: str | None = None,
        *,
        fresh: bool = False,
        jobs: int | None = None,
        wait: float | str | None = None,
        html: PathLike | None = None,
        **options: Unpack[RunOptions],
    ) -> SendResult:
        """Run a recipe once, as `relay run RECIPE TEXT` does.

        `recipe` is a name, a file, a mapping with the keys of such a file, or a `Recipe`. Raises
        `IncompleteAnswerError` where the command would exit 5: for an answer that is cut, empty,
        refused, off its schema or stopped at the step limit. `fresh`, `jobs` and `wait` are for a
        recipe that takes several turns, which is cached like a batch.
        """
        job = self.prepare(recipe, text, options, jobs=jobs)
        with self.new_run("run", options, wait=wait) as run, self._runs.tracking(run):
            single = single_run(run, job, jobs=jobs, fresh=fresh)
            single.html = html
            result = await single.answer()
            result.raise_for_shortfall()
        return result

    async def dry_run(
        self,
        recipe: RecipeLike,
        rows: "RowSource | None" = None,
        *,
        text: str | None = None,
        **options: Unpack[BatchKeywords],
    ) -> "Forecast":
        """Say what `batch`, or with no `rows` what `run`, would send and cost. Nothing is sent."""
        from relaycli.project.batches import first_stage
        from relaycli.runs.batch.forecast import Forecasting, forecast_one

        for_rows, for_calls = split_keywords(options, BatchOptions)
        job = self.prepare(recipe, text, for_calls, has_rows=rows is not None, dry_run=True)
        cassette, requests = self._cassettes.choose(for_calls), list[JsonObject]()
        if rows is None:
            single = single_run(Run(), job, fresh=bool(options.get("fresh")))
            forecast = await forecast_one(single, cassette, requests.append)
        else:
            task, for_rows = first_stage(job, for_rows)
            with Forecasting(task, rows, for_rows, cassette) as forecasting:
                forecast = await forecasting.run(requests.append)
        return forecast._replace(requests=requests)

    @with_signature(BatchOptions)
    def batch(
        self,
        recipe: RecipeLike,
        rows: "RowSource",
        *,
        text: str | None = None,
        **options: Unpack[BatchKeywords],
    ) -> "Batch":
        """Run a recipe on each row, as `relay run RECIPE --each ROWS` does, with the same cache.

        `rows` is a path, or any iterable of mappings. Enter the result with `async with`, and
        iterate it with `async for` to get a `RowOutcome` for each row, in input order. `wait` is in
        seconds, or a duration such as "12h". `map` gives a column's name for a variable.
        """
        from relaycli.project.batches import batch_for

        for_rows, for_calls = split_keywords(options, BatchOptions)
        job = self.prepare(recipe, text, for_calls, has_rows=True, jobs=options.get("jobs"))
        run = self.new_run("run", options, wait=options.get("wait"))
        return batch_for(run, job, rows, for_rows)

    @with_signature(RowOptions)
    async def eval(
        self,
        recipes: RecipeLike | Sequence[RecipeLike],
        cases: "RowSource",
        *,
        models: Sequence[str] = (),
        expect: str | Sequence[str] | Mapping[str, str] = (),
        repeat: int = 1,
        **options: Unpack[EvalKeywords],
    ) -> "list[EvalScore]":
        """Score each recipe on each model, as `relay eval` does. Recipes are outermost.

        `expect` has fields that are compared with columns of the same name, or maps them to others.
        A run that cannot finish, for a replay miss, a bad key or the budget, raises.
        """
        from relaycli.project.evals import prepare_eval

        for_rows, for_calls = split_keywords(options, RowOptions)
        if isinstance(expect, Mapping):
            expect = [f"{field}={column}" for field, column in expect.items()]
        is_one = isinstance(recipes, str) or not isinstance(recipes, Sequence)
        with (
            self.new_run("eval", options, wait=options.get("wait")) as run,
            prepare_eval(
                self,
                run,
                cast("Sequence[RecipeLike]", [recipes] if is_one else recipes),
                cases,
                for_calls,
                for_rows,
                models=[models] if isinstance(models, str) else models,
                expect=[expect] if isinstance(expect, str) else expect,
                repeat=repeat,
            ) as evaluation,
        ):
            return await evaluation.run()

    # The rest is for the command, chat, the server and the pytest fixture.

    def new_run(
        self, command: str, options: RunOptions | None = None, *, wait: float | str | None = None
    ) -> Run:
        """Start a run with the budget and the hooks in `options`. `command` is for the log."""
        options = options or {}
        seconds = DEFAULT_WAIT_SECONDS if wait is None else seconds_to_wait(wait)
        run = Run(options.get("max_cost"), seconds, options.get("cancel"))
        run.events.add(partial(call_hook, options))
        if self.history != "off":
            masks, keys = self.config.masks, partial(self.known_keys, options.get("api_key_env"))
            run.events.add(Logger(command, self.history, self._front_end, masks, keys))
        return run

    def prepare(
        self,
        recipe: RecipeLike,
        text: str | None,
        options: RunOptions,
        *,
        has_rows: bool = False,
        jobs: int | None = None,
        dry_run: bool = False,
    ) -> Job:
        """Resolve and check a recipe with its options. Nothing is sent, opened or started."""
        check_keywords(options)
        require_counts(jobs=jobs)
        if not isinstance(text, str | None):
            raise TypeError(f"text is a string, not {type(text).__name__}; pass others in vars=")
        if isinstance(recipe, str | os.PathLike):
            source: str | RecipeSettings = os.fspath(recipe)
        else:
            from relaycli.project.python_recipes import as_settings

            source, options = as_settings(recipe, text, options)
        job = self._prepare(source, text, options, jobs, dry_run=dry_run, has_rows=has_rows)
        if not has_rows:
            job.recipe.require_variables()
        return job

    def _prepare(
        self,
        source: str | RecipeSettings,
        text: str | None,
        options: RunOptions,
        jobs: int | None,
        *,
        dry_run: bool,
        has_rows: bool = False,
    ) -> Job:
        def load(settings: RecipeSettings) -> RecipeSettings:
            self._require_approval_to_read(settings)
            return settings.loaded()

        def prepare_other(name: str, settings: RecipeSettings, target: str | None) -> Job:
            own: dict[str, Any] = {} if settings.command else {**inherited_options(options, target)}
            own |= options_among(options, CassetteKeywords)
            job = self._prepare(
                load(settings), None, cast("RunOptions", own), jobs, dry_run=dry_run
            )
            return job._replace(recipe=job.recipe._replace(name=name))

        if isinstance(source, str) and source in self.config.recipes:
            self._require_approval_to_read(self.config.recipes[source])
        choice = self._cassettes.choose(options)
        bound = bind_recipe(source, text, options, self.config, self._front_end, load, choice.path)
        is_replay = choice.mode == "replay"
        config, servers = with_mcp_servers(self.config, options.get("mcp"), is_replay=is_replay)
        tools = [*bound.settings.tools, *(options.get("tools") or ()), *servers]
        if dry_run:
            # Listing tools may start a server, and cached answers are validated.
            needs_approval = bool(tools) or any(c.python for c in bound.settings.validations)
        else:
            needs_approval = choice.mode != "replay" or bound.settings.runs_code
        if needs_approval:
            self._require_approval()
        is_live = not (dry_run or is_replay)
        approve = approver(options, tools, config, runs_tools=is_live)
        schema = answer_schema(bound, options.get("schema"))
        fallback = None
        if bound.settings.steps or bound.settings.command:
            # It calls no model itself, so there is no need for the note about the demo model.
            fallback = default_target(self.config, os.environ) or DEMO_TARGET
        is_question = bound.name == "ask" and bound.settings.is_plain and schema is None
        target = self.choose_target(
            *(options.get("model"), bound.settings.profile, fallback),
            is_live=is_live,
            is_casual=is_question and not (has_rows or tools),
        )
        session = replace(
            self.session_options(target, options.get("max_steps")),
            system_prompt=options.get("system"),
            schema=schema,
            allow_partial=bool(options.get("allow_partial")),
            extract=bool(options.get("extract")),
            **{"approve": approve, **options_among(options, Hooks)},
            **generation_of(bound.settings) | given_generation(options),
        )
        overrides = overridden_profiles(self._root_runner, [target], options, jobs)
        return Job(
            recipe=bound,
            options=session,
            tools=tools,
            files=[*named_files(source, options, self.config), *bound.files],
            config=config,
            runner=derive_runner(self._root_runner, overrides),
            cassette=CassetteChoice() if dry_run else choice,
            open_cassette=self._cassettes.open,
            front_end=self._front_end,
            prepare_other=prepare_other,
            earlier_turns=earlier_turns(bound, schema),
            reader=input_reader(options, self._front_end),
        )

    def runner(
        self,
        targets: Iterable[str] = (),
        *,
        base_url: str | None = None,
        api_key_env: str | None = None,
        options: Mapping[str, Any] | None = None,
        jobs: int | None = None,
    ) -> Runner:
        """Return a runner for all profiles, on this project's cassette.

        `base_url` and `api_key_env` override those of `targets`, and `options` join theirs.
        """
        self.require_trust()
        given: RunOptions = {"base_url": base_url, "api_key_env": api_key_env, "options": options}
        overrides = overridden_profiles(self._root_runner, targets, given, jobs)
        return derive_runner(self._root_runner, overrides, self._cassettes.own)

    def require_trust(self, *, runs_code: bool = False) -> None:
        """Get the profiles file approved, if it needs that. A replay that runs no code does not."""
        if runs_code or not self._cassettes.is_replay:
            self._require_approval()

    def choose_target(
        self, *named: str | None, is_live: bool | None = None, is_casual: bool = False
    ) -> str:
        """Return the first of `named` that is set, or else the default, asking for one if need be.

        Where nobody can be asked, the demo model takes only what is casual: a question or a chat.
        """
        target = next(filter(None, [*named, default_target(self.config, os.environ)]), None)
        if target:
            return target
        if is_live is None:
            is_live = not self._cassettes.is_replay
        target = self._front_end.ask_for_default(self.config) if is_live else None
        if target:
            self.config = self.config._replace(default=target)
            return target
        if is_live and not is_casual:
            raise no_model_error(self.config)
        return demo_target(self._front_end)

    def session_options(self, target: str, max_steps: int | None = None) -> SessionOptions:
        """Return the command's defaults: unlike `Runner`, ten steps, and retries for outages."""
        lead = self._root_runner.lead_profile(target)
        return SessionOptions(
            profile=target,
            max_steps=max_steps or lead.max_steps or _DEFAULT_MAX_STEPS,
            is_retryable=RETRY_TRANSIENT.is_retryable,
            backoff_ms=RETRY_TRANSIENT.backoff_ms,
        )

    @cached_property
    def _root_runner(self) -> Runner:
        runner = Runner(self.config.profiles, self._front_end.environment)
        for server in self.config.mcp_servers.values():
            runner.credentials.other_secrets += runner.credentials.header_secrets(server.headers)
        return runner

    def known_keys(self, variable: str | None) -> list[str | None]:
        """Return the keys to keep out of files, with that in a variable which a run names."""
        named = os.environ.get(variable) if variable else None
        return [*self._root_runner.redactor.keys, *secrets_among(os.environ), named]

    async def _close(self, *, at_once: bool) -> None:
        try:
            await self._runs.finish(at_once=at_once)
        finally:
            self._runs = ActiveRuns()
            with closing(self._cassettes):
                if runner := vars(self).get("_root_runner"):
                    await runner.aclose()

    def _require_approval(self) -> None:
        if self._approval and not self._approval.granted:
            self._front_end.obtain(self._approval)
        self._approval = None

    def _require_approval_to_read(self, recipe: RecipeSettings) -> None:
        # Even a dry run or a replay would show what these files hold.
        if recipe.private_files or recipe.names_recipe_files:
            self._require_approval()
