"""Fetches the files of a model from the Hugging Face hub, and only those that are needed.

`huggingface_hub` keeps the files in its cache, and retries a request that the hub is too busy to answer.
"""

import contextlib
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from jaxbert import console
from jaxbert.errors import RunError, UserError
from jaxbert.hub import file_names
from jaxbert.storage import cache_folder, read_json, write_json

_COMPANION = "generator/"  # the subfolder in which an export keeps a model's second network
_CONVERSION_BOT = "SFconvertbot"
_CONVERSION_TITLE = "Adding `safetensors` variant of this model"
_FILES_VERSION = 2  # count it up when more files are fetched, so that earlier downloads are completed
_RETRY_SECONDS = (1, 4, 16)  # for the calls that the client does not retry itself


class ModelFiles(NamedTuple):
    """Where the files of a Hugging Face model are on this machine."""

    root: Path
    converted: Path | None = None  # a second folder, which holds the hub's conversion of the weights to safetensors
    hub_id: str | None = None

    @property
    def folder(self) -> Path:
        """The folder with config.json. Older sentence-transformers releases use a subfolder such as 0_Transformer."""
        if (self.root / "modules.json").is_file():
            return min((config.parent for config in self.root.glob("0_*/config.json")), default=self.root)
        return self.root

    @property
    def commit(self) -> str | None:
        """The commit of the model's repository, if the files are in the hub client's cache."""
        return self.root.name if self.root.parent.name == "snapshots" else None


def download(name: str, with_weights: bool) -> ModelFiles:
    """Returns the files of the hub model `name`, which is an id or ID@REVISION.

    If the hub does not answer, an earlier download is used. Without one this raises a RunError, since the same
    command may work later. A name that the hub refuses raises a UserError.
    """
    hub_id, _, revision = name.partition("@")
    repository = _Repository(hub_id, revision or "main")
    try:
        return repository.fetch_model(with_weights)
    except (UserError, RunError, AttributeError, ImportError):  # the last two are faults in code, and not outages
        raise
    except Exception as error:  # the hub client and its HTTP library have no common base class
        cause = _first_cause(error)
        reason = (str(cause).strip() or repr(cause)).splitlines()[0]
        if files := repository.cached_model(with_weights):
            console.say(f"Using the copy of {name} on this machine, since the hub did not answer: {reason}")
            return files
        if is_lasting(cause):
            raise UserError(
                f"{name} is not a folder here, and could not be fetched from the Hugging Face hub: {reason}\n"
                "Check the name and any @REVISION. For a private model, set HF_TOKEN."
            ) from None
        raise RunError(
            f"{name} could not be fetched from the Hugging Face hub: {reason}\n"
            "Run the same command again later, or give the path of a local copy."
        ) from None


class _Repository:
    """One revision of a model on the hub.

    Files are asked for by name, because mirrors often serve files but no listing. The vocabulary is fetched after the
    settings, and the weights last. So a cached copy that has a vocabulary and weights has everything else too.
    """

    def __init__(self, hub_id: str, revision: str) -> None:
        self.hub_id = hub_id
        self.revision = revision  # becomes a commit with the first file, so that all files are of one version
        self.root: Path | None = None

    def fetch_model(self, with_weights: bool) -> ModelFiles:
        """Fetches the model's settings and tokenizer, and its weights if they are wanted."""
        self.fetch("config.json")
        if files := self._recorded_download(with_weights):
            return files
        subfolder = self._fetch_sentence_transformers_settings()
        self.fetch("README.md")
        self._fetch_settings_and_tokenizer(subfolder)
        if self.root is None:
            raise UserError(
                f"{self.hub_id} is not a folder here, and the Hugging Face hub has no model of that name at the "
                f"revision {self.revision}. Check the name."
            )
        converted = None
        if with_weights:
            if self.fetch(f"{_COMPANION}config.json"):
                self._fetch_settings_and_tokenizer(_COMPANION)
                self._fetch_weights(_COMPANION)
            converted = self._fetch_weights(subfolder)
        files = ModelFiles(self.root, converted, self.hub_id)
        if not with_weights or file_names.weight_files(converted or files.folder):
            self._record_download(files, with_weights)
        return files

    def cached_model(self, with_weights: bool) -> ModelFiles | None:
        """Returns a usable copy that is already in the cache, such as one that `transformers` fetched."""
        import huggingface_hub
        from huggingface_hub import errors

        if self.root is None:
            with contextlib.suppress(errors.HFValidationError):
                for name in file_names.VOCABULARIES:  # a repository with only a tokenizer has no config.json
                    path = huggingface_hub.try_to_load_from_cache(self.hub_id, name, revision=self.revision)
                    self.root = Path(path).parent if isinstance(path, str) else self.root
        if self.root is None:
            return None
        files = ModelFiles(self.root, None, self.hub_id)
        has_vocabulary = any((files.folder / name).is_file() for name in file_names.VOCABULARIES)
        weights = file_names.weight_files(files.folder)
        has_weights = bool(weights) and all(file.is_file() for file in weights)
        return files if has_vocabulary and (has_weights or not with_weights) else None

    def fetch(self, name: str) -> Path | None:
        """Fetches one file, and returns None if the repository does not have it."""
        import huggingface_hub
        from huggingface_hub import errors
        from huggingface_hub.utils import tqdm

        class BarIfSlow(tqdm):
            """A progress bar that appears only after two seconds."""

            def __init__(self, *args: Any, **options: Any) -> None:
                super().__init__(*args, **options | {"delay": 2})

        try:
            path = Path(
                huggingface_hub.hf_hub_download(self.hub_id, name, revision=self.revision, tqdm_class=BarIfSlow)
            )
        except errors.EntryNotFoundError as error:
            if _status(_first_cause(error)) == 404:
                return None
            known = huggingface_hub.try_to_load_from_cache(self.hub_id, name, revision=self.revision)
            if known is huggingface_hub._CACHED_NO_EXIST:
                return None
            raise
        self.root = path.parents[name.count("/")]
        self.revision = self.root.name
        return path

    def _fetch_sentence_transformers_settings(self) -> str:
        """Fetches that library's files, if there are any. Returns the encoder's subfolder, which is usually none."""
        if not (modules := self.fetch("modules.json")):
            return ""
        paths = [path for module in read_json(modules) if re.fullmatch(r"\w+", path := module.get("path", ""))]
        subfolder = next((f"{path}/" for path in paths if path.startswith("0_")), "")
        settings = [f"{path}/config.json" for path in paths if "Pooling" in path]
        for name in ("config_sentence_transformers.json", f"{subfolder}sentence_bert_config.json", *settings):
            self.fetch(name)
        return subfolder

    def _fetch_settings_and_tokenizer(self, subfolder: str) -> None:
        for name in file_names.SETTINGS:
            self.fetch(subfolder + name)
        if not self.fetch(f"{subfolder}tokenizer.json"):
            for name in ("merges.txt", *file_names.VOCABULARIES[1:]):
                self.fetch(subfolder + name)

    def _fetch_weights(self, subfolder: str) -> Path | None:
        """Fetches the weights in one form. Returns the folder of the hub's conversion, if that is the form."""
        safetensors, *other_forms = file_names.readable_weights()
        if self._fetch_whole_or_shards(subfolder, safetensors):
            return None
        if not subfolder and (pull_request := self._find_conversion()):
            conversion = _Repository(self.hub_id, pull_request)
            if conversion._fetch_whole_or_shards("", safetensors):
                console.say(f"{self.hub_id} has no safetensors, so the hub's conversion ({pull_request}) is used.")
                return conversion.root
        for name in other_forms:
            if self._fetch_whole_or_shards(subfolder, name):
                break
        return None

    def _fetch_whole_or_shards(self, subfolder: str, name: str) -> bool:
        if self.fetch(subfolder + name):
            return True
        index = self.fetch(subfolder + file_names.index_of(name))
        return index is not None and all(self.fetch(subfolder + shard.name) for shard in file_names.shards_in(index))

    def _find_conversion(self) -> str | None:
        """Returns the pull request in which the hub's own bot converted this very commit to safetensors."""
        for seconds in _RETRY_SECONDS:
            try:
                return self._search_pull_requests()
            except Exception as error:
                if is_lasting(_first_cause(error)):
                    return None  # a mirror has no pull requests
                time.sleep(seconds)
        return self._search_pull_requests()

    def _search_pull_requests(self) -> str | None:
        import huggingface_hub

        api = huggingface_hub.HfApi()
        for request in api.get_repo_discussions(self.hub_id, author=_CONVERSION_BOT, discussion_type="pull_request"):
            if (request.author, request.title) == (_CONVERSION_BOT, _CONVERSION_TITLE):
                commits = api.list_repo_commits(self.hub_id, revision=request.git_reference)
                if [commit.commit_id for commit in commits[1:2]] == [self.revision]:
                    return request.git_reference
        return None

    def _record_download(self, files: ModelFiles, with_weights: bool) -> None:
        """Notes that a commit's files are all here, so that the next load need not ask for each of them."""
        folders = [files.root, *([files.converted] if files.converted else [])]
        paths = [str(path) for folder in folders for path in folder.rglob("*") if path.is_file()]
        record = self._record_path(with_weights)
        record.parent.mkdir(parents=True, exist_ok=True)
        write_json(record, {"converted": files.converted and str(files.converted), "files": paths})

    def _recorded_download(self, with_weights: bool) -> ModelFiles | None:
        if self.root is None or not self._record_path(with_weights).is_file():
            return None
        record = read_json(self._record_path(with_weights))
        if not all(Path(path).is_file() for path in record["files"]):
            return None
        return ModelFiles(self.root, record["converted"] and Path(record["converted"]), self.hub_id)

    def _record_path(self, with_weights: bool) -> Path:
        return cache_folder("hub", (str(self.root), with_weights, _FILES_VERSION))


def _first_cause(error: BaseException) -> BaseException:
    """Returns the error behind the client's "not in the cache", which it raises for every failed request."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def is_lasting(error: BaseException) -> bool:
    """Returns whether the same request would fail again, which a timeout, a rate limit or an outage would not."""
    from huggingface_hub import errors

    if status := _status(error):
        return status < 500 and status not in (408, 429)
    return isinstance(error, errors.HFValidationError | errors.OfflineModeIsEnabled | PermissionError)
