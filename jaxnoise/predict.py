"""Writes class names and probabilities for new data, from a finished run's folder."""

from collections.abc import Sequence

from jaxnoise import command, runtime, usage
from jaxnoise.tasks.classification.prediction import Predictions, check_output, predict

__all__ = ["Predictions", "main", "predict"]


def main(argv: Sequence[str] | None = None) -> None:
    with command.short_errors():
        arguments = usage.predict().parse_args(argv)
        check_output(arguments.output, arguments.input)
        predictions = predict(arguments.workdir, arguments.input, model=arguments.model)
        predictions.write(arguments.output)
        for note in predictions.notes:
            print(note)
        print(f"Predictions written to {arguments.output}: {len(predictions.ids):,}")


if __name__ == "__main__":
    runtime.configure()
    main()
