"""Writes a copy of a run's training table with wrong labels replaced, or a table of labels."""

from collections.abc import Sequence

from jaxnoise import command, usage
from jaxnoise.tasks.classification.correction import correct, correct_frame

__all__ = ["correct", "correct_frame", "main"]


def main(argv: Sequence[str] | None = None) -> None:
    with command.short_errors():
        given = usage.correct().parse_args(argv)
        changed = correct(given.workdir, given.output, source=given.input, issues=given.issues)
        print(f"Labels changed: {changed:,}. The copy is {given.output}")


if __name__ == "__main__":
    main()
