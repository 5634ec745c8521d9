"""Every setting with its default, and the shipped configs. `--help` needs no more than this."""

import math
from pathlib import Path
from typing import Any, NamedTuple


class Setting(NamedTuple):
    """A key of the config. Its default also fixes its type.

    Attributes:
      default: Its value where no config gives one.
      meaning: Its line in `train --help`.
      choices: The only values that it takes, if they are few.
      low: The least value of a number.
      high: What a number must stay below.
    """

    default: Any
    meaning: str
    choices: tuple[str, ...] = ()
    low: int = 0
    high: float = math.inf


SETTINGS = {
    "name": Setting("run", "The run folder is runs/NAME unless --workdir is given"),
    "note": Setting("", "A line that the run prints"),
    "task": Setting("classification", "What to learn", ("classification", "language")),
    "seed": Setting(0, "Decides the noise, initial weights, splits, order and augmentation"),
    "epochs": Setting(20, "Passes over the training data; 0 picks a number for its size"),
    "batch_size": Setting(128, "Examples per step, over all devices", low=1),
    "microbatches": Setting(1, "Accumulate each gradient over this many parts", low=1),
    "loss": Setting("cross_entropy()", "A loss, such as '5*nce()+vce(a=0.4)', or auto"),
    "method": Setting("plain()", "A way to train that needs more than a loss"),
    "noise": Setting("none()", "Noise to put on the labels, such as 'symmetric(rate=0.4)'"),
    "select": Setting("last", "The epoch to keep", ("last", "validation")),
    "patience": Setting(0, "Stop after this many epochs with no better validation; 0 never"),
    "shard_parameters": Setting(False, "Split parameters and optimizer state across devices"),
    "checkpoint_minutes": Setting(5.0, "Time between checkpoints"),
    "report": Setting(True, "Write report.html"),
    "data.source": Setting("", "A table, an .npz file, a folder of images or a TFDS name"),
    "data.test_source": Setting("", "Other data to test on"),
    "data.label_column": Setting("label", "A table's column of classes, or a TFDS set's"),
    "data.test_label_column": Setting("", "The test table's, if it has another name"),
    "data.id_column": Setting("", "The column by which results name a row"),
    "data.ignore_columns": Setting("", "Columns that must not be features, comma-separated"),
    "data.keep_columns": Setting("", "Columns to use though they look like ids, dates or leaks"),
    "data.image_folder": Setting("", "The folder of the images that a table lists"),
    "data.ignore_labels": Setting("", "Labels that mean no label, such as -1, comma-separated"),
    "data.merge_labels": Setting(
        "auto", "Whether labels that differ in letter case are one", ("auto", "always", "never")
    ),
    "data.encoding": Setting("", "That of tables that are not in Unicode, such as cp1252"),
    "data.text_model": Setting("", "A pretrained encoder for text: a name, a folder, auto or none"),
    "data.image_model": Setting("", "One for pictures. Under loss=auto both are auto by default"),
    "data.verified": Setting("", "A table of ids and labels that a person has checked"),
    "data.train_size": Setting(0, "Train on a fixed sample of this many examples; 0 for all"),
    "data.validation_share": Setting(0.0, "The share of the training data to hold out", high=1),
    "data.augment": Setting("none", "Random changes to images, such as crop_flip"),
    "data.image_size": Setting(0, "The side to cut images to; 0 takes it from the images"),
    "data.mean": Setting((), "The mean of each channel, if not the measured one"),
    "data.std": Setting((), "The deviation of each channel, if not the measured one"),
    "model.name": Setting("cnn4", "A network, such as cnn8 or resnet34, or a language model"),
    "model.dtype": Setting("float32", "The type to compute in", ("float32", "bfloat16")),
    "language.task": Setting("own", "Your own records, or a task of the paper"),
    "language.prompt_field": Setting("prompt", "The field of a record that holds its prompt"),
    "language.response_field": Setting("response", "The field that holds its response"),
    "language.system": Setting("", "A system prompt in place of the template's own"),
    "language.max_length": Setting(1024, "Tokens of prompt and response together", low=1),
    "language.max_new_tokens": Setting(256, "The longest generated response", low=1),
    "language.test_size": Setting(0, "Generate for this many test examples; 0 for all"),
    "language.lora_rank": Setting(0, "The rank of the LoRA adapters; 0 trains all weights"),
    "language.lora_alpha": Setting(16.0, "Adapters are scaled by alpha / rank"),
    "language.remat_above_gib": Setting(2.0, "Recompute activations that would take more memory"),
    "language.export": Setting(True, "Write the whole model, besides any LoRA adapter"),
    "optimizer.name": Setting("sgd", "sgd, adam, adamw, muon, or a factory such as optax.lion"),
    "optimizer.learning_rate": Setting(0.01, "The peak of the schedule"),
    "optimizer.momentum": Setting(0.9, "SGD's momentum, or Adam's first beta", high=1),
    "optimizer.nesterov": Setting(False, "Use Nesterov's momentum"),
    "optimizer.schedule": Setting(
        "cosine", "How the learning rate decays", ("cosine", "step", "linear", "constant")
    ),
    "optimizer.warmup_epochs": Setting(0.0, "The length of a linear ramp at the start"),
    "optimizer.decay_rate": Setting(0.1, "What the step schedule multiplies the rate by"),
    "optimizer.decay_epochs": Setting(1, "How many epochs it waits in between", low=1),
    "optimizer.clip": Setting(5.0, "The largest global gradient norm; 0 does not clip"),
    "optimizer.average": Setting(0.0, "Evaluate a moving average of this decay; 0 not", high=1),
    "optimizer.l1": Setting(0.0, "The weight of the L1 penalty"),
    "optimizer.l2": Setting(0.0, "The weight of the L2 penalty; decoupled in adamw and muon"),
}
DEFAULTS = {key: setting.default for key, setting in SETTINGS.items()}


def describe() -> str:
    """Returns a line for each setting, with its default and its meaning."""
    lines = []
    for key, (default, meaning, choices, *_) in SETTINGS.items():
        values = f": {', '.join(choices)}" if choices else ""
        lines.append(f"  {f'{key}={default}':31} {meaning}{values}")
    return "\n".join(lines)


def shipped() -> dict[str, Path]:
    """Returns the configs that come with jaxnoise: inside a wheel, or beside a clone's package."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}
