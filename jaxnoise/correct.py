"""Writes a copy of a run's training table with wrong labels replaced, or a table of labels."""

from collections.abc import Sequence

from jaxnoise import command
from jaxnoise.tasks.classification.correction import correct, correct_frame

__all__ = ["correct", "correct_frame", "main"]


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.Parser("jaxnoise.correct", __doc__)
    parser.add_argument("--workdir", required=True, help="the run folder")
    parser.add_argument(
        "--output", required=True, help="a new file in the table's format, or a .csv"
    )
    parser.add_argument("--input", help="the training table or folder, if it has moved")
    parser.add_argument(
        "--issues",
        help="decisions.csv, or a reviewed label_issues.csv; without it, only safe rows change",
    )
    with command.short_errors():
        given = parser.parse_args(argv)
        changed = correct(given.workdir, given.output, source=given.input, issues=given.issues)
        print(f"Labels changed: {changed:,}. The copy is {given.output}")


if __name__ == "__main__":
    main()
