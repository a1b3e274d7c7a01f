"""Uploads an exported folder to a model repository on the Hugging Face hub."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from jaxbert.errors import RunError, UserError
from jaxbert.hub.download import is_lasting

_OF_AN_EMPTY_REPOSITORY = {".gitattributes"}


def check_repository(name: str, is_public: bool) -> None:
    """Raises a UserError unless the repository is missing, or is empty and as private as was asked."""
    import huggingface_hub

    if "/" not in name:  # the hub would add the token's owner, and the repository checked here would be another
        raise UserError(f"--push {name} names no owner. Give it as OWNER/{name}.")
    with _explained(name):
        api = huggingface_hub.HfApi()
        api.whoami()  # or a private repository would look like a missing one
        with contextlib.suppress(huggingface_hub.errors.RepositoryNotFoundError):
            found = api.model_info(name)
            if {file.rfilename for file in found.siblings or ()} - _OF_AN_EMPTY_REPOSITORY:
                raise UserError(f"{name} already has files, and nothing is overwritten. Push to a new repository.")
            if found.private == is_public:
                state, remedy = ("private", "Leave --public out") if is_public else ("public", "Give --public")
                raise UserError(f"{name} is {state}. {remedy}, or change that on the hub.")


def upload(folder: Path, name: str, is_public: bool) -> str:
    """Creates the repository if need be, uploads the folder as one commit, and returns the repository's address."""
    import huggingface_hub

    with _explained(name):
        api = huggingface_hub.HfApi()
        repository = api.create_repo(name, private=not is_public, exist_ok=True)
        api.upload_folder(repo_id=repository.repo_id, folder_path=folder, commit_message="Upload with jaxbert")
    return str(repository)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    from huggingface_hub.errors import LocalTokenNotFoundError

    try:
        yield
    except (UserError, AttributeError, ImportError):  # the last two are faults in code, and not outages
        raise
    except Exception as error:  # the hub client and its HTTP library have no common base class
        reason = (
            f"{name} could not be pushed to the Hugging Face hub: {(str(error).strip() or repr(error)).splitlines()[0]}"
        )
        if is_lasting(error) or isinstance(error, LocalTokenNotFoundError):
            raise UserError(
                f"{reason}\nName it as OWNER/NAME, and set HF_TOKEN to a token that may write there."
            ) from None
        raise RunError(f"{reason}\nRun the same command again later.") from None
