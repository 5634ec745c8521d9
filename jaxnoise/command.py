"""What the command lines share: config flags, output that cannot fail, and short errors."""

import argparse
import contextlib
import contextvars
import errno
import os
import select
import stat
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from jaxnoise.errors import Interrupted, UserError, gist

_PIPE_SECONDS = 0.5  # How long a write waits for a pipe's reader.
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_QUIET = contextvars.ContextVar("quiet", default=False)


class Parser(argparse.ArgumentParser):
    """An argument parser with one-line errors and `--config.KEY=VALUE` overrides."""

    def __init__(self, module: str, description: str | None, epilog: str = "") -> None:
        super().__init__(
            f"python -m {module}",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See {self.prog} --help.")

    def parse_with_overrides(
        self, argv: Sequence[str] | None
    ) -> tuple[argparse.Namespace, dict[str, str]]:
        """Returns the declared arguments, and the config overrides by dotted key."""
        argv = sys.argv[1:] if argv is None else argv
        flags = [arg for arg in argv if arg.startswith("--config.") and "=" in arg]
        arguments, stray = self.parse_known_args([arg for arg in argv if arg not in flags])
        if stray:
            raise UserError(f"Stray argument {stray[0]!r}. Write settings as --config.KEY=VALUE.")
        pairs = (flag.removeprefix("--config.").partition("=") for flag in flags)
        return arguments, {key: value for key, _, value in pairs}


class Output:
    """A text stream that drops what it cannot write, so that no log stops or holds up a run.

    Its reader may have gone, as `tee` goes on Ctrl-C, or have stopped reading; or its disk is full.
    """

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if has_room(self._stream):
            with contextlib.suppress(OSError):
                try:
                    self._stream.write(text)
                except UnicodeEncodeError:  # A log in ASCII, or a file's name that is not Unicode.
                    self._stream.write(text.encode("ascii", "backslashreplace").decode())
                self._stream.flush()
        return len(text)

    def flush(self) -> None:
        """Each write is flushed."""


@contextlib.contextmanager
def quiet(active: bool = True) -> Iterator[None]:
    """Turns off jaxnoise's lines and progress bars, in this thread alone."""
    token = _QUIET.set(active)
    try:
        yield
    finally:
        _QUIET.reset(token)


def is_quiet() -> bool:
    return _QUIET.get()


def has_room(stream: Any) -> bool:
    """Returns false for a pipe that stays full, on which a write would wait for ever."""
    try:
        is_pipe = stat.S_ISFIFO(os.fstat(stream.fileno()).st_mode)
        return not is_pipe or bool(select.select([], [stream], [], _PIPE_SECONDS)[1])
    except (OSError, ValueError, AttributeError):  # Not a file, such as a notebook's output.
        return stream is not None


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Exits with a message alone on errors that are no fault of the program."""
    with _forgiving_output():
        try:
            yield
        except UserError as error:
            sys.exit(f"Error: {error}")
        except OSError as error:
            if error.errno not in _NO_SPACE:
                raise
            sys.exit(f"Error: {gist(error)}. Free some space, then repeat the command.")
        except Interrupted as stop:
            print(stop, file=sys.stderr)
            sys.exit(Interrupted.EXIT_CODE)
        except KeyboardInterrupt:
            sys.exit(130)


@contextlib.contextmanager
def _forgiving_output() -> Iterator[None]:
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = map(Output, streams)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams
        for stream in filter(None, streams):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and change the status to 120.
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
