"""Files from the Hugging Face Hub. A file counts as absent only if the Hub has said so."""

from pathlib import Path

from nwsil.data.io.files import cache_dir, digest_of
from nwsil.data.io.location import offline_setting
from nwsil.data.io.storage import write_atomically
from nwsil.errors import InputError


def download(name: str, revision: str, file: str, setting: str) -> Path | None:
    """From the cache, if it is there. `setting` is what names the model, for messages."""
    from huggingface_hub import _CACHED_NO_EXIST, errors, hf_hub_download, try_to_load_from_cache

    offline = bool(offline_setting())
    # The library notes absent files itself, but not on a mirror's 404, which lacks a header.
    absence = cache_dir() / "hub-absent" / digest_of([name, revision, file])
    try:
        if try_to_load_from_cache(name, file, revision=revision) is _CACHED_NO_EXIST:
            return None
        return Path(hf_hub_download(name, file, revision=revision, local_files_only=offline))
    except errors.GatedRepoError:
        cause = "it is gated. Accept its terms on the Hub, and set HF_TOKEN"
    except errors.RevisionNotFoundError:
        cause = f"it has no revision {revision}. Correct what follows the @"
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        cause = (
            "it is neither a folder nor a public model on the Hugging Face Hub. Correct "
            f"{setting}, or for a private model set HF_TOKEN"
        )
    except errors.LocalEntryNotFoundError as error:
        if _status(error.__cause__) == 404:
            write_atomically(absence, "")
        if absence.exists():
            return None
        reason = "NWSIL_OFFLINE is set" if offline else _refusal(error.__cause__)
        cause = f"its {file} is not in the cache, and {reason}. Try again online, or name a folder"
    except errors.EntryNotFoundError:
        return None
    except Exception as error:  # Each HTTP library has errors of its own.
        cause = f"{_refusal(error)}. Check the name and your access, or name a folder"
    raise InputError(f"Cannot load the model {name}: {cause}.")


def is_cached(name: str, revision: str, file: str) -> bool:
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        return isinstance(try_to_load_from_cache(name, file, revision=revision), str)
    except errors.HFValidationError:
        return False


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _refusal(error: BaseException | None) -> str:
    status = _status(error)
    return f"the Hub answers {status}" if status else "the Hub cannot be reached"
