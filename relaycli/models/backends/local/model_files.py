"""Finding the files of a local model: in a folder, in Hugging Face's cache, or by download."""

import json
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from relaycli.core.codes import code_for_status
from relaycli.core.errors import ModelInvocationError, suggest
from relaycli.core.plumbing.certificates import certificates, is_refused_certificate
from relaycli.core.plumbing.jsontext import JsonObject
from relaycli.models.backends.local.gguf import read_settings

_INDEX = "model.safetensors.index.json"
_REQUIRED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_IMAGE_SETTINGS = "preprocessor_config.json"
_TEMPLATE = "chat_template.jinja"
_OPTIONAL = (
    *("generation_config.json", "special_tokens_map.json", _TEMPLATE, _INDEX),
    *(_IMAGE_SETTINGS, "processor_config.json", "chat_template.json"),
)
_WEIGHTS = "model*.safetensors"
_GGUF = ".gguf"
_WHAT_FITS = "The local provider runs chat models in the safetensors or the GGUF format."

OnProgress = Callable[[int, int], object]
"""Gets the bytes done and the bytes in all."""


def find_model(model: str, base: Path, on_progress: OnProgress) -> Path:
    """The GGUF file, or the folder, that holds `model`. Only what is missing needs the network."""
    path = base / Path(model).expanduser()
    is_gguf = model.lower().endswith(_GGUF)
    if not path.exists():
        is_on_hub = not model.startswith(("/", ".", "~")) and (not is_gguf or model.count("/") > 1)
        if is_on_hub:
            path = _from_cache(model) or _from_hub(model, on_progress)
    if is_gguf and not path.is_dir():
        for part in map(path.with_name, gguf_parts(path.name)):
            if not part.is_file():
                raise ModelInvocationError("INVALID_REQUEST", f"There is no file {part}.")
        return path
    if not path.is_dir():
        raise ModelInvocationError("INVALID_REQUEST", f"{path} is no folder. {_WHAT_FITS}")
    missing = _missing_files(path)
    if missing:
        raise _lacking(str(path), missing[0], [file.name for file in path.iterdir()])
    return path


def gguf_parts(name: str) -> list[str]:
    """The names of all files of a GGUF model, given one of them."""
    numbered = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", name)
    if not numbered:
        return [name]
    stem, last = numbered.groups()
    return [f"{stem}-{number:05}-of-{last}.gguf" for number in range(1, int(last) + 1)]


def sees_images(weights: Path) -> bool:
    """Whether a model is a vision model."""
    return (weights / _IMAGE_SETTINGS).is_file() and _has_vision_config(weights)


def read_config(folder: Path, name: str = "config.json") -> JsonObject:
    """Read one of the JSON files of a folder of weights."""
    return dict(json.loads((folder / name).read_bytes()))


def window_of(weights: Path) -> int | None:
    """The most tokens that a model can read."""
    window: int | None
    if weights.is_file():
        settings = _gguf_settings(weights)
        window = settings.get(f"{settings.get('general.architecture')}.context_length")
    else:
        config = read_config(weights)
        window = config.get("text_config", config).get("max_position_embeddings")
    return window


def chat_template(weights: Path) -> str:
    """A model's chat template. It is empty if the model has none, or several."""
    if weights.is_file():
        template = _gguf_settings(weights).get("tokenizer.chat_template")
    elif (weights / _TEMPLATE).is_file():
        template = (weights / _TEMPLATE).read_text(encoding="utf-8")
    else:
        template = read_config(weights, "tokenizer_config.json").get("chat_template")
    return template if isinstance(template, str) else ""


def _gguf_settings(file: Path) -> JsonObject:
    return read_settings(file.with_name(gguf_parts(file.name)[0]))


def _lacking(model: str, missing: str, names: Iterable[str]) -> ModelInvocationError:
    files = sorted(
        (name for name in names if name.endswith(_GGUF)), key=lambda n: "q8" not in n.lower()
    )
    if files:
        message = f"{model} holds GGUF files. Name one of them, as in local:{model}/{files[0]}"
        return ModelInvocationError("INVALID_REQUEST", message)
    return ModelInvocationError("INVALID_REQUEST", f"{model} has no {missing}. {_WHAT_FITS}")


def _has_vision_config(folder: Path) -> bool:
    return b'"vision_config"' in (folder / "config.json").read_bytes()


def _is_complete(folder: Path) -> bool:
    return not _missing_files(folder) and sees_images(folder) == _has_vision_config(folder)


def _missing_files(folder: Path) -> list[str]:
    weights = ["model.safetensors"]
    if (folder / _INDEX).is_file():
        weights = sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))
    return [name for name in (*_REQUIRED, *weights) if not (folder / name).is_file()]


def _from_cache(model: str) -> Path | None:
    """Return a model that is whole in the cache. The hub's own lookup loads its HTTP client."""
    from huggingface_hub.constants import HF_HUB_CACHE

    repository, file = model, ""
    if model.lower().endswith(_GGUF):
        repository, file = _repository_and_file(model)
    home = Path(HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    try:
        revision = (home / "refs/main").read_text(encoding="utf-8")
    except OSError:
        return None
    folder = home / "snapshots" / revision
    if not file:
        return folder if _is_complete(folder) else None
    parts = [folder / part for part in gguf_parts(file)]
    return parts[0] if all(part.is_file() for part in parts) else None


def _repository_and_file(model: str) -> tuple[str, str]:
    owner, name, file = model.split("/", 2)
    return f"{owner}/{name}", file


def _from_hub(model: str, on_progress: OnProgress) -> Path:
    import httpx2
    from huggingface_hub import errors

    try:
        if model.lower().endswith(_GGUF):
            return _download_gguf(model, on_progress)
        return _download_safetensors(model, on_progress)
    except errors.GatedRepoError as error:
        raise ModelInvocationError(
            "AUTHENTICATION_FAILED",
            f"{model} is gated. Accept its terms on Hugging Face, then run `hf auth login`.",
        ) from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ModelInvocationError(
            "INVALID_REQUEST",
            f"'{model}' is neither a folder nor a model on Hugging Face. "
            "Check its spelling, or run `hf auth login` if it is private.",
        ) from error
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        raise ModelInvocationError(
            code_for_status(status), f"Cannot download {model}: Hugging Face answered {status}."
        ) from error
    except (
        httpx2.TransportError,
        errors.OfflineModeIsEnabled,
        errors.LocalEntryNotFoundError,
    ) as error:
        offline = isinstance(error, errors.OfflineModeIsEnabled)
        raise ModelInvocationError(
            "PROVIDER_UNAVAILABLE",
            f"{model} is not on this machine yet, and Hugging Face cannot be reached "
            f"({'HF_HUB_OFFLINE is set' if offline else error}). It needs the network once.",
            # Offline mode will not pass, and the hub's client has retried a dropped download.
            retryable=False,
            unreachable=True,
        ) from error


def _download_gguf(model: str, on_progress: OnProgress) -> Path:
    repository, file = _repository_and_file(model)
    parts, sizes = gguf_parts(file), _file_sizes(repository)
    for part in parts:
        if part not in sizes:
            hint = suggest(part, [each for each in sizes if each.endswith(_GGUF)])
            raise ModelInvocationError("INVALID_REQUEST", f"{repository} has no {part}. {hint}")
    return _download(repository, {part: sizes[part] for part in parts}, on_progress)


def _download_safetensors(model: str, on_progress: OnProgress) -> Path:
    sizes = _file_sizes(model)
    weights = [name for name in sizes if fnmatch(name, _WEIGHTS) and "/" not in name]
    missing = [name for name in _REQUIRED if name not in sizes] + ([] if weights else [_WEIGHTS])
    if missing:
        raise _lacking(model, missing[0], sizes)
    # Files appear atomically and the weights come last, so having them means having the rest.
    names = [name for name in (*_REQUIRED, *_OPTIONAL) if name in sizes] + weights
    return _download(model, {name: sizes[name] for name in names}, on_progress).parent


def _file_sizes(model: str) -> dict[str, int]:
    from huggingface_hub import RepoFile, list_repo_tree

    _reach_hub(model)
    entries = list_repo_tree(model, recursive=True)
    return {file.path: file.size for file in entries if isinstance(file, RepoFile)}


def _reach_hub(model: str) -> None:
    """With no network this fails at once, where the listing would retry for half a minute."""
    import httpx2
    from huggingface_hub import constants, get_session, model_info, set_client_factory

    try:
        model_info(model, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except httpx2.ConnectError as error:
        if not is_refused_certificate(error):
            raise
        # The hub's client knows fewer authorities than relay. It is the whole program's, so it
        # is replaced only once it has failed.
        hooks, trust = get_session().event_hooks, certificates()
        set_client_factory(
            lambda: httpx2.Client(
                verify=trust, event_hooks=hooks, follow_redirects=True, timeout=None
            )
        )
        model_info(model, timeout=constants.HF_HUB_ETAG_TIMEOUT)


def _download(model: str, sizes: dict[str, int], on_progress: OnProgress) -> Path:
    """Download files in their order, and return the last."""
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm  # type: ignore[import-untyped]

    done, total = 0, sum(sizes.values())

    class Reporter(tqdm):  # type: ignore[misc]
        def update(self, n: Any = 1) -> None:
            super().update(n)
            on_progress(min(done + int(self.n), total), total)

    on_progress(done, total)
    for name, size in sizes.items():
        path = hf_hub_download(model, name, tqdm_class=Reporter)
        done += size
        on_progress(done, total)
    return Path(path)
