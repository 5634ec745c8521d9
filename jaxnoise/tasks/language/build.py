"""Builds the fine-tuning run that a config describes."""

import functools
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from jaxnoise import mesh
from jaxnoise.errors import UserError
from jaxnoise.files import InMemory
from jaxnoise.models import hub, language
from jaxnoise.tasks import settings
from jaxnoise.tasks.language import splits
from jaxnoise.tasks.language.batches import PackedLoader, Sequences
from jaxnoise.tasks.language.catalog import TASKS, TaskSpec
from jaxnoise.tasks.language.evaluation import HELD_OUT, Evaluator
from jaxnoise.tasks.language.label_issues import Auditor
from jaxnoise.tasks.language.objective import TokenObjective
from jaxnoise.tasks.language.sources import Corpus, DataOptions, Example
from jaxnoise.tasks.language.task import FineTuning
from jaxnoise.training import fingerprint


def build(config: ConfigDict, load: Any = None) -> tuple[FineTuning, list[str]]:
    """Returns the task, and the lines that introduce the run. `load` is not for text."""
    _check(config)
    options = config.language
    spec = TASKS[options.task]
    read = spec.load(_data_options(config))
    clean, left_out = splits.drop_unusable(read, spec)
    corpus, noise_rate = _split_and_corrupt(clean, spec, config)
    messages = [*read.notes, *left_out, *corpus.notes]

    folder = hub.locate(config.model.name)
    thinking = any("</think>" in response for response in splits.all_responses(corpus.train))
    chat = language.Chat(folder, options.system, thinking)
    train = _loader("training", corpus.train, chat, config)
    last_turns = [example.turns()[-1] for example in corpus.validation]
    validation = _loader("validation", last_turns, chat, config)
    tests = {
        name: _answerable(name, examples, chat, config) for name, examples in corpus.tests.items()
    }
    dropped_tests = sum(len(corpus.tests[name]) - len(tests[name]) for name in tests)
    messages += _describe_truncation("training", train.sequences, options.max_length)
    messages += _describe_truncation("validation", validation.sequences, options.max_length)
    if dropped_tests:
        messages.append(
            f"language.max_length = {options.max_length} leaves out {dropped_tests:,} test "
            "examples whose prompts fill it."
        )
    if noise_rate:
        messages.append(f"Realized noise rate: {noise_rate:.2%} of responses are wrong")

    model = _load_model(folder, config)
    frequencies = train.sequences.frequencies(len(model.head))
    export = functools.partial(language.export, folder=folder, chat=chat)
    export_adapter = functools.partial(language.export_adapter, base=config.model.name, chat=chat)
    given = corpus.train + corpus.validation  # What is held out of a user's file may be wrong too.
    task = FineTuning(
        model=model,
        objective=TokenObjective(settings.build_loss(config.loss, frequencies)),
        train=train,
        validation=validation if corpus.validation else None,
        evaluator=Evaluator(tests, spec, chat, options.max_new_tokens),
        auditor=Auditor(given, chat, options.max_length, config.batch_size // config.microbatches),
        corpus_digest=fingerprint.of_values([clean.train, clean.validation, clean.tests]),
        facts={
            "noise_rate": noise_rate,
            "train_size": len(train.sequences),
            "target_tokens": int(frequencies.sum()),
            "truncated_targets": train.sequences.truncated,
            "dropped_targets": train.sequences.dropped,
            "dropped_tests": dropped_tests,
        },
        export=export if options.export else None,
        export_adapter=export_adapter if options.lora_rank else None,
    )
    trained = f"LoRA of rank {options.lora_rank}" if options.lora_rank else "all weights"
    headline = (
        f"Fine-tuning {config.model.name} ({trained}) with {config.loss} on {task.size:,} "
        f"examples, {frequencies.sum():,} response tokens."
    )
    return task, [headline, *messages]


def _check(config: ConfigDict) -> None:
    """Refuses what it can before any data is read."""
    if config.language.task not in TASKS:
        raise UserError(
            f"language.task cannot be {config.language.task!r}. Use one of: {', '.join(TASKS)}."
        )
    if settings.is_auto(config.loss):
        raise UserError("loss=auto is for classifiers. Name a loss, such as 'vce(a=0.5)'.")
    if config.method.strip() not in ("plain", "plain()"):
        raise UserError("A method is for classifiers. Leave it out, and choose a loss instead.")
    if any(isinstance(config.data[key], InMemory) for key in ("source", "test_source")):
        raise UserError("A language run reads files. Save the frame as Parquet or JSON Lines.")
    if config.data.verified:
        raise UserError("data.verified is for classifiers. Mend the responses in your file.")
    if not config.epochs:
        raise UserError("A language run needs a number of epochs. Give --config.epochs=N.")
    settings.check_loss(config.loss)


def _data_options(config: ConfigDict) -> DataOptions:
    return DataOptions(
        source=config.data.source,
        test_source=config.data.test_source,
        prompt_field=config.language.prompt_field,
        response_field=config.language.response_field,
        test_size=config.language.test_size,
        ignored_fields=config.data.ignore_columns,
        encoding=config.data.encoding,
    )


def _split_and_corrupt(clean: Corpus, spec: TaskSpec, config: ConfigDict) -> tuple[Corpus, float]:
    """Returns the run's splits, and the share of its training responses that were made wrong."""
    size = config.data.train_size or len(clean.train)
    settings.check_train_size(size, len(clean.train))
    # A sample is the default because files are often sorted by response.
    train = clean.train[:size] if spec.train_on_first else splits.sample(clean.train, size)

    validation = clean.validation
    share = settings.validation_share(config, has_tests=bool(clean.tests))
    if share and not validation:
        train, validation = splits.hold_out(train, share, config.seed)

    # Validation gets noise too: a model is never chosen on clean responses.
    responses = sorted(set(splits.all_responses(clean.train + validation)))
    noisy = splits.apply_noise(config.noise, train + validation, spec, responses, config.seed)
    noisy_train, noisy_validation = noisy[: len(train)], noisy[len(train) :]
    pairs = zip(splits.all_responses(train), splits.all_responses(noisy_train), strict=True)
    changed = [before != after for before, after in pairs]

    tests = clean.tests or {HELD_OUT: noisy_validation}
    scored = {name: splits.sample(tests[name], config.language.test_size) for name in tests}
    sizes = [f"{len(train):,} to train on, with {len(changed):,} responses"]
    sizes += [f"{len(validation):,} for validation"] if validation else []
    sizes += [f"{len(scored[name]):,} of {len(tests[name]):,} to score as {name}" for name in tests]
    notes = [f"Examples: {'; '.join(sizes)}."]
    return Corpus(noisy_train, noisy_validation, scored, notes), float(np.mean(changed))


def _loader(
    split: str, examples: list[Example], chat: language.Chat, config: ConfigDict
) -> PackedLoader:
    max_length = config.language.max_length
    sequences = Sequences.encode(chat, examples, max_length)
    if examples and not len(sequences):
        raise _too_long(split, len(examples), max_length)
    rows = mesh.size() * config.microbatches
    return PackedLoader(sequences, config.batch_size, rows, config.seed, config.epochs)


def _answerable(
    split: str, examples: list[Example], chat: language.Chat, config: ConfigDict
) -> list[Example]:
    """Returns the examples whose prompts leave room for a response."""
    max_length = config.language.max_length
    prompts = chat.prompts([example.context for example in examples])
    kept = [e for e, prompt in zip(examples, prompts, strict=True) if len(prompt) < max_length]
    if not kept:
        raise _too_long(split, len(examples), max_length)
    return kept


def _too_long(split: str, count: int, max_length: int) -> UserError:
    return UserError(
        f"No response token is left: all {count:,} {split} prompts fill "
        f"language.max_length = {max_length}. Raise it."
    )


def _describe_truncation(split: str, sequences: Sequences, max_length: int) -> list[str]:
    if not (sequences.truncated or sequences.dropped):
        return []
    return [
        f"language.max_length = {max_length} truncates {sequences.truncated:,} {split} responses, "
        f"and leaves out {sequences.dropped:,} whose prompts fill it."
    ]


def _load_model(folder: Path, config: ConfigDict) -> language.Decoder:
    return language.load(
        folder,
        lora_rank=config.language.lora_rank,
        lora_alpha=config.language.lora_alpha,
        seed=config.seed,
        dtype=jnp.dtype(config.model.dtype),
        remat_above=config.language.remat_above_gib * 2**30,
        place=functools.partial(mesh.place, sharded=config.shard_parameters),
    )
