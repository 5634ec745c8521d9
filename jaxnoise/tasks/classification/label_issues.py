"""The files that tell a user which labels to look at: label_issues.csv and audit.json."""

import collections
import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxnoise.audit import Issues, Tally
from jaxnoise.data.dataset import Dataset
from jaxnoise.files import to_csv, to_npz
from jaxnoise.tasks.classification import excerpts
from jaxnoise.tasks.classification.verified import Examples, Verified

_SUSPECTS, _SAMPLE, _PAIRS = 1000, 200, 10
_SAMPLE_SEED = 7_340_033  # Not a seed with which someone may have shuffled or spoiled the labels.


def gather(
    predictions: Iterable[tuple[np.ndarray, np.ndarray]], labels: np.ndarray, num_classes: int
) -> Tally:
    """Returns a tally over all labels of batches of rows and their `[rows, K]` probabilities."""
    tally = Tally.empty(len(labels), num_classes)
    sums: Any = tally.sums
    classes: Any = tally.classes
    for rows, probabilities in predictions:
        if classes is None:
            sums[rows] = probabilities
        else:
            sums[rows], classes[rows] = _likeliest(probabilities, labels[rows], sums.shape[1])
    return tally


@functools.partial(jax.jit, static_argnames="count")
def _likeliest(probabilities: jax.Array, labels: jax.Array, count: int) -> Tally:
    size, num_classes = probabilities.shape
    return Tally.empty(size, num_classes, count).add(jnp.arange(size), labels, probabilities)


def join(parts: Sequence[tuple[np.ndarray, Issues]]) -> Issues:
    """Joins the audits of some rows each. The first one's estimate of the noise counts."""
    order = np.argsort(np.concatenate([rows for rows, _ in parts]))
    names = "suggested", "score", "flagged", "safe", "posterior", "verified"
    by_row = [{name: getattr(issues, name) for name in names} for _, issues in parts]
    joined = jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *by_row)
    return dataclasses.replace(parts[0][1], **joined)


class LabelIssues(NamedTuple):
    """The audit's word on each row of `dataset.train`. `audit.Issues` explains the arrays."""

    dataset: Dataset
    given: np.ndarray
    suggested: np.ndarray
    score: np.ndarray
    flagged: np.ndarray
    safe: np.ndarray
    verified: np.ndarray
    summary: dict[str, Any]

    @classmethod
    def of(
        cls, dataset: Dataset, given: np.ndarray, parts: Sequence[tuple[np.ndarray, Issues]]
    ) -> Self:
        """Summarizes the audits of some rows each. Checked rows are counted apart."""
        issues = join(parts)
        flagged, safe, verified = issues.flagged, issues.safe, issues.verified
        summary = {
            "estimated_noise_rate": issues.noise.rate if issues.noise.informative else None,
            "estimated_noise_range": list(issues.noise_range),
            "weak": bool(issues.weak),
            "flagged": int(np.sum(flagged & ~verified)),
            "safe": int(np.sum(safe & ~verified)),
        }
        if verified.any():
            summary |= {"verified": int(verified.sum()), "mended": int(flagged[verified].sum())}
        return cls(dataset, given, issues.suggested, issues.score, flagged, safe, verified, summary)

    def files(
        self, accuracies: dict[str, Any], checks: Verified | None = None
    ) -> dict[str, bytes | str]:
        """Returns the files by name. `correct` tells a user's edits by the untouched .npz."""
        untouched = to_npz(
            row=self.dataset.train.ids,
            suggested=self.suggested,
            flagged=self.flagged,
            safe=self.safe,
        )
        return {
            "label_issues.csv": self._csv(),
            "label_issues.npz": untouched,
            "audit.json": self._json(accuracies, checks),
        }

    def _csv(self) -> str:
        train, names = self.dataset.train, np.array(self.dataset.class_names, object)
        columns = {
            "id": train.ids if train.names is None else train.names,
            "given_label": names[self.given],
            "suggested_label": names[self.suggested],
            "score": self.score.round(9),
            "flagged": np.where(self.flagged, "true", "false"),
            "safe": np.where(self.safe, "true", "false"),
        }
        if self.verified.any():
            columns["verified"] = np.where(self.verified, "true", "false")
        # Votes on one item share a table's id, but no row.
        if self.dataset.fields is not None or train.names is not None:
            columns["row"] = train.ids
        order = self._order()
        rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
        return to_csv(list(columns), rows)

    def _json(self, accuracies: dict[str, Any], checks: Verified | None) -> bytes:
        names, flagged = self.dataset.class_names, self.flagged
        pairs = zip(self.given[flagged].tolist(), self.suggested[flagged].tolist(), strict=True)
        ids, order = self.dataset.train.names, self._order()
        content = {
            **self.summary,
            "size": len(flagged),
            "suspects": self._examples(order[~self.verified[order]][:_SUSPECTS]),
            "random": self._examples(self._random_rows()),
            "checked": self._checked(checks.sample) if checks else [],
            "ids_repeat": ids is not None and len(set(ids.tolist())) < len(ids),
            "confused": [
                {"given": names[given], "suggested": names[suggested], "count": count}
                for (given, suggested), count in collections.Counter(pairs).most_common(_PAIRS)
            ],
            **accuracies,
        }
        if content["ids_repeat"]:
            self._mark_items([*content["suspects"], *content["random"], *content["checked"]])
        return json.dumps(content).encode()

    def _mark_items(self, examples: list[dict[str, Any]]) -> None:
        """Gives the votes on one item the same `item`, because a checked label covers them all."""
        contents = Examples.of(self.dataset, None).contents
        first_rows: dict[tuple[str, int], int] = {}
        for example in examples:
            row = example["row"]
            identity = example["id"], row if contents is None else int(contents[row])
            example["item"] = first_rows.setdefault(identity, row)

    def _order(self) -> np.ndarray:
        return np.argsort(-self.score, kind="stable")

    def _examples(self, rows: np.ndarray) -> list[dict[str, Any]]:
        """Returns what a person needs to review these rows."""
        shown = zip(rows, excerpts.of_rows(self.dataset, rows), strict=True)
        return [self._verdict(row) | excerpt for row, excerpt in shown]

    def _checked(self, sample: np.ndarray) -> list[dict[str, Any]]:
        """Returns the earlier decisions, which the page saves again with its new ones."""
        return [
            self._verdict(row) | {"sample": "random" if sample[row] else "suspect"}
            for row in np.flatnonzero(self.verified).tolist()
        ]

    def _verdict(self, row: int) -> dict[str, Any]:
        train, names = self.dataset.train, self.dataset.class_names
        return {
            "id": str((train.ids if train.names is None else train.names)[row]),
            "row": int(train.ids[row]),
            "given": names[self.given[row]],
            "suggested": names[self.suggested[row]],
            "score": float(self.score[row]),
            "flagged": bool(self.flagged[row]),
        }

    def _random_rows(self) -> np.ndarray:
        """Returns a uniform sample in random order, the same in every run on this data."""
        size = len(self.given)
        return np.random.default_rng(_SAMPLE_SEED).choice(size, min(size, _SAMPLE), replace=False)
