"""Generates responses to the test prompts, and scores them."""

import dataclasses
import json
from typing import Any

import numpy as np

from jaxnoise.data.splitting import fixed_sample
from jaxnoise.files import to_npz
from jaxnoise.models.language import Chat, Decoder, generate
from jaxnoise.models.language.generation import Generated
from jaxnoise.tasks.language.catalog import Scores, TaskSpec
from jaxnoise.tasks.language.sources import Example
from jaxnoise.training.task import MAX_FEATURE_ROWS, Results

HELD_OUT = "held_out"  # The split that stands in for tests. Its responses are the given ones.


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """Scores a model on the test splits. The first split's scores are also called `test_*`.

    Of a conversation, the last response is scored.
    """

    tests: dict[str, list[Example]]
    spec: TaskSpec
    chat: Chat
    max_new_tokens: int

    def evaluate(self, model: Decoder) -> Results:
        """Returns the mean scores, and each generated response as a line of `generations.jsonl`."""
        summary: dict[str, Any] = {}
        files, records, messages = {}, [], []
        for number, (split, examples) in enumerate(self.tests.items()):
            prompts = self.chat.prompts([example.context for example in examples])
            outputs = generate(model, prompts, self.chat.stops, self.max_new_tokens)
            scores = []
            for example, output in zip(examples, outputs, strict=True):
                text = self.chat.decode(output.tokens).strip()
                score = self.spec.score(example.response, text)
                scores.append(score)
                records.append({"split": split, **_fields(example), "generated": text, **score})

            means = {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}
            summary |= {f"{split}_{name}": mean for name, mean in means.items()}
            if number == 0 and split != HELD_OUT:
                summary |= {f"test_{name}": mean for name, mean in means.items()}
            if number == 0 and self.spec.plot_embeddings:
                files["evidence.npz"], separation = _embeddings(examples, outputs)
                summary |= separation
            messages += self._describe(split, means, outputs)

        lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        return Results(summary, {"generations.jsonl": lines.encode(), **files}, messages)

    def _describe(self, split: str, means: Scores, outputs: list[Generated]) -> list[str]:
        size = len(self.tests[split])
        shown = ", ".join(f"{name.replace('_', ' ')} {mean:.2%}" for name, mean in means.items())
        messages = [f"Generated {size:,} responses for {split}: {shown}"]
        if cut := sum(len(result.tokens) == self.max_new_tokens for result in outputs):
            messages.append(
                f"{cut:,} of them stopped at language.max_new_tokens = {self.max_new_tokens}."
            )
        return messages


def _fields(example: Example) -> dict[str, Any]:
    history = {"history": [turn._asdict() for turn in example.history]} if example.history else {}
    return {"id": example.id, **history, "prompt": example.prompt, "response": example.response}


def _embeddings(examples: list[Example], outputs: list[Generated]) -> tuple[bytes, Scores]:
    """Returns what a report draws, and how well the responses' classes lie apart in it."""
    from sklearn.metrics import calinski_harabasz_score

    rows = fixed_sample(len(outputs), MAX_FEATURE_ROWS)
    points = np.stack([outputs[row].features for row in rows])
    names, labels = np.unique([examples[row].response for row in rows], return_inverse=True)
    file = to_npz(class_names=names, features=points, feature_labels=labels)
    if not 1 < len(names) < len(rows):  # The score is undefined.
        return file, {}
    return file, {"calinski_harabasz": float(calinski_harabasz_score(points, labels))}
