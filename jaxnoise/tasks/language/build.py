"""Builds the language task that a config describes."""

import functools
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from jaxnoise import mesh
from jaxnoise.data.language import extraction, sources
from jaxnoise.data.language.examples import Corpus, Example
from jaxnoise.errors import UserError
from jaxnoise.models import hub, language
from jaxnoise.tasks import settings
from jaxnoise.tasks.language import splits
from jaxnoise.tasks.language.exam import Exam
from jaxnoise.tasks.language.noise import apply_noise
from jaxnoise.tasks.language.objective import TokenObjective
from jaxnoise.tasks.language.sequences import Feed, Sequences
from jaxnoise.tasks.language.targets import TARGETS, Target
from jaxnoise.tasks.language.task import FineTuning


def build(config: ConfigDict, load: Any = None) -> tuple[FineTuning, list[str]]:
    """Returns the task, and the lines that introduce the run. `load` is not for text."""
    options = config.language
    if (target := TARGETS.get(options.task)) is None:
        raise UserError(
            f"language.task cannot be {options.task!r}. Use one of: {', '.join(TARGETS)}."
        )
    if settings.is_auto(config.loss):
        raise UserError("loss=auto is for classifiers. Name a loss, such as 'vce(a=0.5)'.")
    if not config.epochs:
        raise UserError("A language run needs a number of epochs. Give --config.epochs=N.")
    settings.check_loss(config.loss)
    corpus, lines = splits.usable(_read(config), target)
    train, validation, tests, noise_rate = _divide(corpus, target, config)

    folder = hub.locate(config.model.name)
    chat = language.Chat(folder, options.system)
    learnt = _feed("training", train, chat, config)
    held_out = _feed("validation", validation, chat, config)
    sequences = learnt.sequences
    lines += _cuts("training", sequences, options.max_length)
    lines += _cuts("validation", held_out.sequences, options.max_length)
    model = _model(folder, config)
    frequencies = sequences.frequencies(len(model.head))
    facts = {
        "noise_rate": noise_rate,
        "train_size": len(sequences),
        "target_tokens": int(frequencies.sum()),
        "truncated_targets": sequences.truncated,
        "dropped_targets": sequences.dropped,
    }
    task = FineTuning(
        model,
        TokenObjective(settings.build_loss(config.loss, frequencies)),
        learnt,
        held_out if validation else None,
        Exam(tests, target, chat, options.max_length, options.max_new_tokens),
        facts,
        functools.partial(language.export, folder=folder) if options.export else None,
    )
    method = f"LoRA of rank {options.lora_rank}" if options.lora_rank else "all weights"
    opening = (
        f"Fine-tuning {config.model.name} ({method}) with {config.loss} on {task.size:,} examples, "
        f"{facts['target_tokens']:,} response tokens."
    )
    if noise_rate:
        lines.append(f"Realized noise rate: {noise_rate:.2%} of responses are wrong")
    return task, [opening, *lines]


def _read(config: ConfigDict) -> Corpus:
    data, options = config.data, config.language
    if options.task == "extraction":
        if data.source or data.test_source:
            raise UserError("The extraction task makes its own data. For a file, use `finetune`.")
        return extraction.generate(fresh_tests=options.test_size)
    own = sources.own(options.prompt_field, options.response_field)
    return sources.load(sources.PUBLIC.get(options.task, own), data.source, data.test_source)


def _divide(
    corpus: Corpus, target: Target, config: ConfigDict
) -> tuple[list[Example], list[Example], dict[str, list[Example]], float]:
    """Returns noisy training and validation examples, the tests, and the share made wrong."""
    size, options = config.data.train_size, config.language
    settings.check_train_size(size, len(corpus.train))
    # The paper takes MALLS's first examples. Other files may be sorted by response.
    first = options.task == "malls"
    train = corpus.train[: size or None] if first else splits.sample(corpus.train, size)
    validation = corpus.validation
    if not validation and (share := settings.validation_share(config, bool(corpus.tests))):
        train, validation = splits.hold_out(train, share, config.seed)
    clean, known = train + validation, sorted({e.response for e in corpus.train + validation})
    responses = apply_noise(config.noise, clean, target, known, config.seed)
    given = [e._replace(response=text) for e, text in zip(clean, responses, strict=True)]
    noisy, held_out = given[: len(train)], given[len(train) :]
    noise_rate = float(np.mean([a != b for a, b in zip(train, noisy, strict=True)]))
    tests = corpus.tests or {"held_out": held_out}
    tests = {name: splits.sample(examples, options.test_size) for name, examples in tests.items()}
    return noisy, held_out, tests, noise_rate


def _feed(split: str, examples: list[Example], chat: language.Chat, config: ConfigDict) -> Feed:
    prompts, responses = [e.prompt for e in examples], [e.response for e in examples]
    sequences = Sequences.encode(chat, prompts, responses, config.language.max_length)
    if examples and not len(sequences):
        raise UserError(
            f"No response token is left: all {len(examples):,} {split} prompts fill "
            f"language.max_length = {config.language.max_length}. Raise it."
        )
    rows = mesh.size() * config.microbatches
    return Feed(sequences, config.batch_size, rows, config.seed, config.epochs)


def _cuts(split: str, sequences: Sequences, max_length: int) -> list[str]:
    if not (sequences.truncated or sequences.dropped):
        return []
    return [
        f"language.max_length = {max_length} truncates {sequences.truncated:,} {split} responses, "
        f"and leaves out {sequences.dropped:,} examples whose prompts fill it."
    ]


def _model(folder: Path, config: ConfigDict) -> language.Decoder:
    return language.load(
        folder,
        lora_rank=config.language.lora_rank,
        lora_alpha=config.language.lora_alpha,
        seed=config.seed,
        dtype=jnp.dtype(config.model.dtype),
        remat_above=config.language.remat_above_gib * 2**30,
        place=functools.partial(mesh.place, sharded=config.shard_parameters),
    )
