"""The errors that commands show without a traceback."""


class UserError(ValueError):
    """A problem that the user can mend. Its message names the cause and the remedy."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run after it had saved. Like Ctrl-C, `except Exception` lets it by."""

    EXIT_CODE = 75  # EX_TEMPFAIL: running the same command again resumes.


def gist(error: Exception) -> str:
    """Returns another library's message as one short line, to quote in a `UserError`."""
    return " ".join(str(error).split())[:300] or type(error).__name__
