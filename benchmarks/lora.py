"""A whole LoRA step on SmolLM2-135M, beside `transformers` with `peft`.

Both sides take the same eight JSON-extraction examples through cross-entropy, clipping and AdamW,
in float32, with adapters of rank 8 on every projection and the same allocator.
"""

import importlib.util
from collections.abc import Callable, Sequence

import jax
import numpy as np

from benchmarks import timing
from jaxnoise import config as configs
from jaxnoise import mesh
from jaxnoise.data import batching
from jaxnoise.tasks.language.build import build
from jaxnoise.training import step
from jaxnoise.training.optimizer import Optimizer

Step = Callable[[], float]  # Takes a step, and returns its mean loss.


def jaxnoise_step(task, config) -> tuple[Step, int]:
    optimizer = Optimizer(**config.optimizer, epochs=100, steps_per_epoch=1)
    constants, state = step.create(task, optimizer, jax.random.key(0))

    def take_step() -> float:
        nonlocal state
        before = np.array(state.totals)
        state, _ = step.train_step(constants, state, mesh.shard_batch(next(task.batches(0, 0))))
        loss, count = np.asarray(jax.block_until_ready(state).totals) - before
        return float(loss / count)

    return take_step, next(task.batches(0, 0))["tokens"].size


def peft_step(task, config, flattened: bool) -> tuple[Step, int]:
    import peft
    import torch
    import transformers

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = transformers.AutoModelForCausalLM.from_pretrained(config.model.name, dtype="float32")
    options = config.language
    adapters = peft.LoraConfig(
        r=options.lora_rank, lora_alpha=options.lora_alpha, target_modules="all-linear"
    )
    model = peft.get_peft_model(model, adapters).to(device).train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        trained, config.optimizer.learning_rate, weight_decay=0, fused=True
    )
    sequences, examples = task.train.sequences, []
    for row in batching.shuffled(task.size, config.seed, 0)[: config.batch_size]:
        tokens, start = sequences.tokens[row].tolist(), sequences.starts[row]
        examples.append({"input_ids": tokens, "labels": [-100] * start + tokens[start:]})
    tokenizer = transformers.AutoTokenizer.from_pretrained(config.model.name)
    tokenizer.pad_token = tokenizer.eos_token
    padder = transformers.DataCollatorForSeq2Seq(tokenizer)
    collate = transformers.DataCollatorWithFlattening() if flattened else padder

    def take_step() -> float:
        batch = {name: tensor.to(device) for name, tensor in collate(examples).items()}
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, config.optimizer.clip)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return take_step, collate(examples)["input_ids"].numel()


def main(models: Sequence[str] = ()) -> None:
    """`lora:MODEL` times another model."""
    config = configs.load("finetune")
    config.language.task = "extraction"
    config.model.name = models[0] if models else config.model.name
    with jax.set_mesh(mesh.create(jax.devices()[:1])):
        task, _ = build(config)
        sides = {"jaxnoise": jaxnoise_step(task, config)}
        if importlib.util.find_spec("peft"):
            sides["peft, padded"] = peft_step(task, config, flattened=False)
            sides["peft, without padding"] = peft_step(task, config, flattened=True)
        losses = {name: [] for name in sides}
        steps = {name: lambda name=name: losses[name].append(sides[name][0]()) for name in sides}
        times = timing.compare(steps, rounds=3)
    rows = [
        [
            name,
            sides[name][1],
            time,
            f"{time.median / times['jaxnoise'].median:.2f}×",
            f"{time.first:.0f} s",
            f"{losses[name][0]:.4f}",
        ]
        for name, time in times.items()
    ]
    header = ["Side", "Tokens computed", "Step", "jaxnoise's lead", "First step", "First loss"]
    print(timing.table(header, rows))
