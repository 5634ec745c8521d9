"""Writes class names and probabilities for new data, from a finished run's folder."""

from collections.abc import Sequence

from jaxnoise import command, runtime
from jaxnoise.tasks.classification.prediction import Predictions, check_output, predict

__all__ = ["Predictions", "main", "predict"]


def main(argv: Sequence[str] | None = None) -> None:
    parser = command.Parser("jaxnoise.predict", __doc__)
    parser.add_argument("--workdir", required=True, help="the run folder")
    parser.add_argument("--input", required=True, help="a table, .npz file, image or image folder")
    parser.add_argument("--output", required=True, help="the CSV file to write")
    parser.add_argument("--model", default="", help="the run's model.name, if it is your own code")
    with command.short_errors():
        arguments = parser.parse_args(argv)
        check_output(arguments.output, arguments.input)
        predictions = predict(arguments.workdir, arguments.input, model=arguments.model)
        predictions.write(arguments.output)
        for note in predictions.notes:
            print(note)
        print(f"Predictions written to {arguments.output}: {len(predictions.ids):,}")


if __name__ == "__main__":
    runtime.configure()
    main()
