"""Writing down how to reach a model, as a command or as a profile, with no secret in it."""

import json
import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

from relaycli.config.fields import FromVariable
from relaycli.config.schema import ModelProfile
from relaycli.core.inspection import HttpExchange
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.core.plumbing.urls import url_for_display
from relaycli.core.redaction import Redactor
from relaycli.store.masks.secret_shapes import without_secrets

_SECRET_NAME = r"(?i)key|token|secret|auth|pass|cookie|credential|sig|session|^code$"
_PLAIN_HEADERS = ("content-type", "anthropic-version")
_KEY_HEADERS = {"authorization": "Bearer ", "x-api-key": ""}
# Linux takes no longer argument, but the shell's own printf does.
_MAX_ARGUMENT_LENGTH = 100_000


@dataclass(frozen=True, slots=True)
class Target:
    """A model under examination. `name` is that of its profile, or `PROVIDER:MODEL`."""

    name: str
    profile: ModelProfile
    redactor: Redactor

    def curl(self, exchange: HttpExchange) -> str:
        """Return a command that sends a request again. Variables stand for its secrets."""
        words = ["curl -sSN", self._shell_url(exchange.url)]
        if urlsplit(exchange.url).username:
            words.append('-u "$USER_AND_PASSWORD"')
        words += (f"-H {header}" for header in self._shell_headers(exchange))
        body = shlex.quote(self._masked(json.dumps(exchange.body, separators=(",", ":"))))
        if len(body) > _MAX_ARGUMENT_LENGTH:
            return f"printf %s {body} | {' '.join(words)} -d @-"
        return f"{' '.join(words)} -d {body}"

    def profile_with(self, changes: Iterable[JsonObject]) -> JsonObject:
        """Return the profile's own settings, with these changes."""
        own = self.profile.model_dump(exclude_defaults=True, exclude={"is_available", "headers"})
        settings: JsonObject = json.loads(json.dumps(own, default=str))
        if self.profile.base_url:
            settings["base_url"] = self.shown_url(self.profile.base_url)
        if self.profile.headers:
            settings["headers"] = {n: self._header_setting(n) for n in self.profile.headers}
        if "environment" in settings:  # A program inherits the user's keys anyway.
            variables = settings["environment"].items()
            settings["environment"] = {n: v for n, v in variables if not self._is_secret(n, v)}
        for change in changes:
            for name, value in change.items():
                settings[name] = _joined(settings.get(name), value)
        masked: JsonObject = json.loads(self._masked(json.dumps(settings)))
        return masked

    def shown_url(self, url: str) -> str:
        """Return a URL without its password, and without parameters that may be secret."""
        parameters = parse_qsl(urlsplit(url).query)
        query = "&".join(f"{n}={v}" for n, v in parameters if not self._is_secret(n, v))
        return self._masked(url_for_display(url)) + (f"?{query}" if query else "")

    def _shell_url(self, url: str) -> str:
        shown = self.shown_url(url)
        word = shlex.quote(shown)
        separator = "&" if "?" in shown else "?"
        for name, value in parse_qsl(urlsplit(url).query):
            if self._is_secret(name, value):
                word += shlex.quote(f"{separator}{name}=") + f'"${_variable_for(name)}"'
                separator = "&"
        return word

    def _shell_headers(self, exchange: HttpExchange) -> Iterable[str]:
        profile, provider = self.profile, self.profile.provider_record
        key_variable = profile.api_key_env or next(iter(provider.key_variables), "API_KEY")
        own = {name.lower(): self._header_setting(name) for name in profile.headers}
        own = {name.lower(): {"env": env} for name, env in provider.header_variables} | own
        for name, value in exchange.headers.items():
            setting = own.get(name)
            if isinstance(setting, dict):
                yield _with_variable(f"{name}: {setting.get('prefix', '')}", setting["env"])
            elif setting is not None or name in _PLAIN_HEADERS:
                yield shlex.quote(f"{name}: {value}")
            elif name in _KEY_HEADERS:
                yield _with_variable(f"{name}: {_KEY_HEADERS[name]}", key_variable)

    def _header_setting(self, name: str) -> str | JsonObject:
        value = self.profile.headers[name]
        if isinstance(value, FromVariable):
            return value.model_dump(exclude_defaults=True)
        return {"env": _variable_for(name)} if self._is_secret(name, value) else value

    def _is_secret(self, name: str, value: str | None) -> bool:
        if value is None or len(value) <= 1:
            return False
        return bool(re.search(_SECRET_NAME, name)) or self._masked(value) != value

    def _masked(self, text: str) -> str:
        return without_secrets(self.redactor.text(text))


def _joined(earlier: object, later: object) -> object:
    if isinstance(earlier, dict) and isinstance(later, dict):
        return earlier | later
    if isinstance(earlier, list) and isinstance(later, list):  # Each probe of files takes one out.
        return [each for each in earlier if each in later]
    return later


def _variable_for(name: str) -> str:
    return re.sub(r"\W", "_", name.upper(), flags=re.ASCII)


def _with_variable(text: str, variable: str) -> str:
    escaped = re.sub(r'([\\"$`])', r"\\\1", text)
    return f'"{escaped}${variable}"'
