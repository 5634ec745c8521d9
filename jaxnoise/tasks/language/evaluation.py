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

    A prompt of `max_length` tokens or more is not answered, and scores as an empty response.
    """

    tests: dict[str, list[Example]]
    spec: TaskSpec
    chat: Chat
    max_length: int
    max_new_tokens: int

    def evaluate(self, model: Decoder) -> Results:
        """Returns the mean scores, and each generated response as a line of `generations.jsonl`."""
        summary: dict[str, Any] = {}
        files, records, messages = {}, [], []
        for number, (split, examples) in enumerate(self.tests.items()):
            outputs = self._generate(model, examples)
            scores = []
            for row, example in enumerate(examples):
                text = self.chat.decode(outputs[row].tokens).strip() if row in outputs else ""
                score = self.spec.score(example.response, text)
                scores.append(score)
                records.append({"split": split, **example._asdict(), "generated": text, **score})

            means = {name: float(np.mean([score[name] for score in scores])) for name in scores[0]}
            summary |= {f"{split}_{name}": mean for name, mean in means.items()}
            if number == 0 and split != HELD_OUT:
                summary |= {f"test_{name}": mean for name, mean in means.items()}
            if number == 0 and self.spec.plot_embeddings and outputs:
                files["evidence.npz"], separation = _embeddings(examples, outputs)
                summary |= separation
            messages += self._describe(split, means, outputs)

        lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        return Results(summary, {"generations.jsonl": lines.encode(), **files}, messages)

    def _generate(self, model: Decoder, examples: list[Example]) -> dict[int, Generated]:
        """Returns the continuation of each prompt that is short enough, by its row."""
        prompts = self.chat.prompts([example.prompt for example in examples])
        rows = [row for row, prompt in enumerate(prompts) if len(prompt) < self.max_length]
        answerable = [prompts[row] for row in rows]
        outputs = generate(model, answerable, self.chat.stops, self.max_new_tokens)
        return dict(zip(rows, outputs, strict=True))

    def _describe(self, split: str, means: Scores, outputs: dict[int, Generated]) -> list[str]:
        size = len(self.tests[split])
        shown = ", ".join(f"{name.replace('_', ' ')} {mean:.2%}" for name, mean in means.items())
        messages = [f"Generated {size:,} responses for {split}: {shown}"]
        if cut := sum(len(result.tokens) == self.max_new_tokens for result in outputs.values()):
            messages.append(
                f"{cut:,} of them stopped at language.max_new_tokens = {self.max_new_tokens}."
            )
        if unanswered := size - len(outputs):
            messages.append(
                f"{unanswered:,} of them are empty: their prompts exceed "
                f"language.max_length = {self.max_length}."
            )
        return messages


def _embeddings(examples: list[Example], outputs: dict[int, Generated]) -> tuple[bytes, Scores]:
    """Returns what a report draws, and how well the responses' classes lie apart in it."""
    from sklearn.metrics import calinski_harabasz_score

    answered = np.array(list(outputs))
    rows = answered[fixed_sample(len(answered), MAX_FEATURE_ROWS)]
    points = np.stack([outputs[row].features for row in rows])
    names, labels = np.unique([examples[row].response for row in rows], return_inverse=True)
    file = to_npz(class_names=names, features=points, feature_labels=labels)
    if not 1 < len(names) < len(rows):  # The score is undefined.
        return file, {}
    return file, {"calinski_harabasz": float(calinski_harabasz_score(points, labels))}
