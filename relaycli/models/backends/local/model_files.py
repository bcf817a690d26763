"""Finding the files of a local model: in a folder, in Hugging Face's cache, or by download."""

import json
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from relaycli.core.codes import code_for_status
from relaycli.core.errors import ModelInvocationError

_INDEX = "model.safetensors.index.json"
_REQUIRED = ("config.json", "tokenizer.json", "tokenizer_config.json")
_IMAGE_SETTINGS = "preprocessor_config.json"
_OPTIONAL = (
    *("generation_config.json", "special_tokens_map.json", "chat_template.jinja", _INDEX),
    *(_IMAGE_SETTINGS, "processor_config.json", "chat_template.json"),
)
_WEIGHTS = "model*.safetensors"
_WHAT_FITS = "The local provider runs chat models in the safetensors format."

OnProgress = Callable[[int, int], object]
"""Gets the bytes done and the bytes in all."""


def find_model(model: str, base: Path, on_progress: OnProgress) -> Path:
    """The folder that holds all of `model`. Only what is not on disk needs the network."""
    folder = base / Path(model).expanduser()
    if not folder.is_dir():
        if folder.exists() or model.startswith(("/", ".", "~")):
            raise ModelInvocationError("INVALID_REQUEST", f"{folder} is no folder. {_WHAT_FITS}")
        folder = _from_hub(model, on_progress)
    if missing := _missing_files(folder):
        raise ModelInvocationError("INVALID_REQUEST", f"{folder} has no {missing[0]}. {_WHAT_FITS}")
    return folder


def sees_images(folder: Path) -> bool:
    """Whether the model in a folder is a vision model."""
    return _has_vision_config(folder) and (folder / _IMAGE_SETTINGS).is_file()


def _has_vision_config(folder: Path) -> bool:
    return b'"vision_config"' in (folder / "config.json").read_bytes()


def _is_complete(folder: Path) -> bool:
    return not _missing_files(folder) and sees_images(folder) == _has_vision_config(folder)


def _missing_files(folder: Path) -> list[str]:
    weights = ["model.safetensors"]
    if (folder / _INDEX).is_file():
        weights = sorted(set(json.loads((folder / _INDEX).read_bytes())["weight_map"].values()))
    return [name for name in (*_REQUIRED, *weights) if not (folder / name).is_file()]


def _from_hub(model: str, on_progress: OnProgress) -> Path:
    import httpx2
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        config = try_to_load_from_cache(model, "config.json")
        if isinstance(config, str) and _is_complete(Path(config).parent):
            return Path(config).parent
        return _download(model, on_progress)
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


def _download(model: str, on_progress: OnProgress) -> Path:
    from huggingface_hub import RepoFile, constants, hf_hub_download, list_repo_tree, model_info
    from tqdm import tqdm  # type: ignore[import-untyped]

    # With no network this fails at once, where the listing would retry for half a minute.
    model_info(model, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    sizes = {file.path: file.size for file in list_repo_tree(model) if isinstance(file, RepoFile)}
    weights = [name for name in sizes if fnmatch(name, _WEIGHTS)]
    missing = [name for name in _REQUIRED if name not in sizes] + ([] if weights else [_WEIGHTS])
    if missing:
        raise ModelInvocationError("INVALID_REQUEST", f"{model} has no {missing[0]}. {_WHAT_FITS}")
    # Files appear atomically and the weights come last, so having them means having the rest.
    names = [name for name in (*_REQUIRED, *_OPTIONAL) if name in sizes] + weights
    done, total = 0, sum(sizes[name] for name in names)

    class Reporter(tqdm):  # type: ignore[misc]
        def update(self, n: Any = 1) -> None:
            super().update(n)
            on_progress(min(done + int(self.n), total), total)

    on_progress(done, total)
    for name in names:
        path = hf_hub_download(model, name, tqdm_class=Reporter)
        done += sizes[name]
        on_progress(done, total)
    return Path(path).parent
