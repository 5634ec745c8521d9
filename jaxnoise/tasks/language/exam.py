"""Generates responses to the test prompts, and scores them."""

import dataclasses
import json
from typing import Any

import numpy as np

from jaxnoise.data.language.examples import Example
from jaxnoise.models.language import Chat, Decoder, generate
from jaxnoise.tasks.classification import evidence
from jaxnoise.tasks.language.targets import Target
from jaxnoise.training.task import Results


@dataclasses.dataclass(frozen=True)
class Exam:
    """Test splits, and how they are taken. The first split's scores are also called `test_*`.

    A prompt of `max_length` tokens or more is not answered, and scores as an empty response.
    """

    tests: dict[str, list[Example]]
    target: Target
    chat: Chat
    max_length: int
    max_new_tokens: int

    def take(self, model: Decoder) -> Results:
        """Returns the mean scores, and each answer as a line of `generations.jsonl`."""
        summary: dict[str, Any] = {}
        rows: list[dict[str, Any]] = []
        files, lines = {}, []
        for split, examples in self.tests.items():
            answers, features, cut = self._answer(model, examples)
            scores = [
                self.target.score(e.response, a) for e, a in zip(examples, answers, strict=True)
            ]
            means = {name: float(np.mean([s[name] for s in scores])) for name in scores[0]}
            for prefix in [split] if rows or split == "held_out" else [split, "test"]:
                summary |= {f"{prefix}_{name}": mean for name, mean in means.items()}
            shown = ", ".join(
                f"{name.replace('_', ' ')} {mean:.2%}" for name, mean in means.items()
            )
            lines.append(f"Generated {len(examples):,} responses for {split}: {shown}")
            lines += self._warnings(cut, len(examples) - len(features))
            if self.target.embedded and features and not rows:
                files["evidence.npz"], separation = _embedding(examples, features)
                summary |= separation
            rows += [
                {"split": split, **example._asdict(), "generated": answer, **score}
                for example, answer, score in zip(examples, answers, scores, strict=True)
            ]
        text = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        return Results(summary, {"generations.jsonl": text.encode(), **files}, lines)

    def _answer(
        self, model: Decoder, examples: list[Example]
    ) -> tuple[list[str], dict[int, np.ndarray], int]:
        """Returns the answers, the answered prompts' features, and how many answers were cut."""
        prompts = self.chat.prompts([example.prompt for example in examples])
        fitting = {i: prompt for i, prompt in enumerate(prompts) if len(prompt) < self.max_length}
        results = generate(model, list(fitting.values()), self.chat.stops, self.max_new_tokens)
        answers, features = [""] * len(examples), {}
        for index, result in zip(fitting, results, strict=True):
            answers[index], features[index] = (
                self.chat.decode(result.tokens).strip(),
                result.features,
            )
        return answers, features, sum(len(r.tokens) == self.max_new_tokens for r in results)

    def _warnings(self, cut: int, unanswered: int) -> list[str]:
        causes = {
            f"stopped at language.max_new_tokens = {self.max_new_tokens}": cut,
            f"are empty: their prompts exceed language.max_length = {self.max_length}": unanswered,
        }
        return [f"{count:,} of them {cause}." for cause, count in causes.items() if count]


def _embedding(
    examples: list[Example], features: dict[int, np.ndarray]
) -> tuple[bytes, dict[str, float]]:
    """Returns what a report draws, and how well the responses' classes lie apart in it."""
    from sklearn.metrics import calinski_harabasz_score

    rows = np.array(list(features))[evidence.sample_rows(len(features))]
    points = np.stack([features[row] for row in rows])
    names, labels = np.unique([examples[row].response for row in rows], return_inverse=True)
    file = evidence.npz(class_names=names, features=points, feature_labels=labels)
    if not 1 < len(names) < len(rows):
        return file, {}
    return file, {"calinski_harabasz": float(calinski_harabasz_score(points, labels))}
