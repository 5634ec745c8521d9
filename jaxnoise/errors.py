"""The errors that commands show without a traceback."""

import importlib.util

MEND = "Mend that, and the same command resumes."  # The remedy for a write that failed.


class UserError(ValueError):
    """A problem that the user can mend. Its message names the cause and the remedy."""


class StaleRun(UserError):
    """A run's folder holds results of data, code or a model that has changed since."""

    def __init__(self, message: str, causes: str = "") -> None:
        super().__init__(message)
        self.causes = causes


class NotDownloaded(UserError):
    """Something has yet to be downloaded, and `files.no_downloads` forbids it."""

    def __init__(self, what: str, model: str = "") -> None:
        super().__init__(f"This needs {what}, which a dry run does not download.")
        self.what, self.model = what, model


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run after it had saved. Like Ctrl-C, `except Exception` lets it by."""

    EXIT_CODE = 75  # EX_TEMPFAIL: running the same command again resumes.


def gist(error: Exception) -> str:
    """Returns another library's message as one short line, to quote in a `UserError`."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def require_python_3_14(module: str, feature: str) -> None:
    """Refuses a feature whose library is missing because it has no build for Python 3.15."""
    if importlib.util.find_spec(module) is None:
        raise UserError(f"{feature} takes Python 3.14, for {module}. Install jaxnoise there.")
