"""Fetches a published file into the user's cache, once, and checks its SHA-256."""

from pathlib import Path

from jaxnoise import files
from jaxnoise.errors import UserError


def download(address: str, sha256: str | None, name: str, remedy: str) -> Path:
    """The cached file `name`. `remedy` tells a user without a network what to do with a copy."""
    import pooch

    cache = pooch.os_cache("jaxnoise")
    if not (cache / name).exists():
        files.before_download(address)
    try:
        return Path(pooch.retrieve(address, sha256, fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = "its SHA-256 is not the known one" if isinstance(error, ValueError) else error
        raise UserError(
            f"Cannot download {address}: {cause}.\n"
            f"Fetch it another way, then save it as {cache / name} or {remedy}."
        ) from error
