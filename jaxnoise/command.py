"""What the command lines share: config flags, and errors without tracebacks."""

import argparse
import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import NoReturn

from jaxnoise.errors import Interrupted, UserError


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


@contextlib.contextmanager
def short_errors() -> Iterator[None]:
    """Exits with a message alone on errors that are no fault of the program."""
    try:
        yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        sys.exit(Interrupted.EXIT_CODE)
    except KeyboardInterrupt:
        sys.exit(130)
