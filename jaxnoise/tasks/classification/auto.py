"""`loss='auto'`: audits the labels with cross-fitted models, and plans the training from that.

docs/audit.md describes the procedure. It sees given training labels only.
"""

import dataclasses
import json
import math

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxnoise import audit, losses, methods, noise, theory
from jaxnoise import config as configs
from jaxnoise.data import splitting
from jaxnoise.errors import UserError
from jaxnoise.tasks import settings
from jaxnoise.tasks.classification.task import Classification, Plan
from jaxnoise.training import loop
from jaxnoise.training.folder import RunFolder
from jaxnoise.training.loop import History
from jaxnoise.training.progress import say

ROUNDS, FOLDS = 2, 3
MIN_EXAMPLES = 10
# Each round is two passes over the data per epoch, so that with the final model the whole
# procedure takes 2.5 times the epochs of a plain run.
_SURVEY_SHARE = 0.375
_MOST_WEIGHT = 10
_LEAST_RATIO = 1.25  # That of vce(a=4); flatter losses barely learn.
_FINAL_FILE = "auto/final.json"


class SoftLabels(methods.Method):
    """Learns each example's chance of each class, with a weight per class."""

    chances: audit.Tally
    weights: np.ndarray

    def losses(
        self, state: None, net: methods.Network, batch: methods.Batch
    ) -> tuple[jax.Array, jax.Array]:
        logits = net(batch.view(0))
        targets = self.weights * self.chances.mean(batch.rows, len(self.weights))
        return self.loss(logits, targets), logits


def wanted(config: ConfigDict) -> bool:
    return config.task == "classification" and config.loss.strip() in ("auto", "auto()")


def check_size(size: int) -> None:
    if size < MIN_EXAMPLES:
        raise UserError(
            f"loss='auto' needs {MIN_EXAMPLES} training examples. Add some, or name a loss."
        )


def first_loss(num_classes: int) -> losses.Loss:
    """Returns the loss for labels of unknown quality: halfway from clean to random."""
    return suited_loss((1 - 1 / num_classes) / 2, num_classes)


def suited_loss(rate: float, num_classes: int, room: float = 0) -> losses.Loss:
    """Returns the fastest-fitting VCE that tolerates symmetric noise of this rate.

    Up to a constant, that VCE is also the negative log-likelihood of labels under such noise. Its
    weight gives it the slope of cross-entropy at p = 1/2, so that one learning rate serves.
    Its `a` grows up to tenfold where that stays below `room`.
    """
    ratio = max((1 - rate) * (num_classes - 1) / rate, _LEAST_RATIO)
    # The bound depends on this ratio alone, so two classes stand in for any number.
    matrix = noise.symmetric(2, 1 / (1 + ratio))
    edge = theory.calibrate(losses.vce, matrix, max(100, 10 * num_classes))
    a = max(float(edge.a), min(10 * float(edge.a), room))
    a = math.ceil(a * 1e5) / 1e5  # Short to print, and still inside.
    return round(1 + 2 * a, 2) * losses.vce(a=a)


def plan(
    task: Classification, config: ConfigDict, folder: RunFolder
) -> tuple[Classification, ConfigDict]:
    """Returns the final model's task and config. Finished surveys are read back, not repeated."""
    epochs = settings.build_optimizer(config, task.size).epochs
    survey_epochs = max(int(_SURVEY_SHARE * epochs), 1)
    survey = configs.resolve(config, {"epochs": survey_epochs, "select": "validation"})
    earlier = None
    for number in range(1, ROUNDS + 1):
        votes, histories = _cross_fit(task, survey, folder, number, earlier)
        task, earlier = _relabelled(task, _audit(task, votes, cautious=True)), votes
    issues = _audit(task, votes, cautious=False)
    reasons: tuple[str, ...]
    if issues.noise.informative:
        enough, room = _final_settings(histories, issues, task, folder)
        loss = suited_loss(issues.noise.rate, task.dataset.num_classes, room)
        final_epochs = max(round(epochs * enough / survey_epochs), 1)
        reasons = (
            f"Estimated {issues.noise.rate:.1%} of labels to be wrong, from the examples that "
            f"models which had not seen them were surest of ({ROUNDS} rounds of {FOLDS} models).",
            f"Chose the loss {loss!r}: a VCE within the guarantee for that rate, as flat as the "
            "rarest class allows.",
            "Chose to learn each class's chance of being true instead of the given label.",
            f"Chose {final_epochs} of at most {epochs} epochs: the last round's models stopped "
            f"gaining on held-out given labels after {enough:.0f} of their {survey_epochs}.",
        )
    else:
        loss, final_epochs = task.method.loss, epochs
        reasons = (
            "Models predict labels that they have not seen no better than chance, so the noise is "
            f"unknown. Chose the given labels, {loss!r} and all {epochs} epochs.",
        )
    for line in reasons:
        say(line)
    task = dataclasses.replace(
        task, method=dataclasses.replace(task.method, loss=loss), plan=Plan(issues, reasons)
    )
    return task, configs.resolve(config, {"epochs": final_epochs})


def _audit(task: Classification, votes: audit.Tally, cautious: bool) -> audit.Issues:
    rows, size = task.train_rows, task.dataset.num_classes
    labels = task.given[rows]
    return audit.find_issues(labels, votes.take(rows), num_classes=size, cautious=cautious)


def _relabelled(task: Classification, issues: audit.Issues) -> Classification:
    """Returns the task with the audit's soft labels, and the loss for its estimate of the noise."""
    size = task.dataset.num_classes
    # Unweighted, a bounded loss gives up on rare classes.
    weights = np.minimum(issues.posterior.rarity(size) ** 0.5, _MOST_WEIGHT)
    chances = _put(issues.posterior, task.train_rows, len(task.given))
    loss = suited_loss(issues.noise.rate, size) if issues.noise.informative else task.method.loss
    return dataclasses.replace(task, method=SoftLabels(loss, chances, weights))


def _final_settings(
    histories: list[History], issues: audit.Issues, task: Classification, folder: RunFolder
) -> tuple[float, float]:
    """How many of the surveys' epochs were enough, and the room for a flatter loss.

    They are saved, because a final model that has begun must keep them in any later release.
    """
    begun = (folder.path / "checkpoints").exists()  # Asked first: another process may be ahead.
    if (file := folder.path / _FINAL_FILE).exists():
        saved = json.loads(file.read_text())
        return saved["enough_epochs"], saved["room"]
    if begun:  # By 0.1.0, which saved nothing and took the mean best epoch.
        scores = [[epoch["validation_score"] for epoch in history] for history in histories]
        return float(np.mean([np.argmax(row) + 1 for row in scores])), 0
    enough, size = _enough_epochs(histories, task.size), task.dataset.num_classes
    # A flatter loss heeds doubtful labels less, but gives up on classes much rarer than its `a`.
    room = 3 / (size * float(issues.posterior.rarity(size).max()))
    folder.write_json(_FINAL_FILE, {"enough_epochs": enough, "room": room})
    return enough, room


def _enough_epochs(histories: list[History], size: int) -> int:
    """The first epoch whose held-out accuracy is within one standard error of the best."""
    epochs = zip(*histories, strict=False)  # `patience` can end some early.
    curve = np.array([np.mean([fold["validation_accuracy"] for fold in each]) for each in epochs])
    best = curve.max()
    return int(np.argmax(curve >= best - math.sqrt(best * (1 - best) / size))) + 1


def _folds(task: Classification, seed: int) -> np.ndarray:
    rows = task.train_rows
    items, labels = splitting.duplicate_groups(task.dataset.train)[rows], task.given[rows]
    folds = splitting.folds(items, labels, FOLDS, seed)
    if len(np.unique(folds)) < FOLDS:
        raise UserError("Too many rows are duplicates for auto to split them. Name a loss.")
    return folds


def _cross_fit(
    task: Classification,
    config: ConfigDict,
    folder: RunFolder,
    number: int,
    earlier: audit.Tally | None,
) -> tuple[audit.Tally, list[History]]:
    """Predicts each training row with a model that has not seen it. Also the models' metrics."""
    rows, folds = task.train_rows, _folds(task, task.seed + number)
    given_only = dataclasses.replace(task.dataset.train, labels=task.given)
    votes = audit.Tally.empty(len(task.given), task.dataset.num_classes)
    histories = []
    for fold in range(FOLDS):
        say(f"Auditing labels: model {(number - 1) * FOLDS + fold + 1} of {ROUNDS * FOLDS}.")
        unseen = rows[folds == fold]
        part = dataclasses.replace(
            task,
            dataset=dataclasses.replace(task.dataset, train=given_only, tests={}),
            train_rows=rows[folds != fold],
            validation_rows=unseen,
            seed=task.seed + number * FOLDS + fold,
            select_on_loss=True,
        )
        trained = loop.fit(
            part,
            settings.build_optimizer(config, part.size),
            RunFolder(folder.path / "auto" / f"{number}-{fold}"),
            settings.loop_options(config),
        )
        histories.append(trained.history)
        predictions = part.tally(trained.model, unseen, earlier)
        for whole, share in zip(jax.tree.leaves(votes), jax.tree.leaves(predictions), strict=True):
            whole[unseen] = share
    return votes, histories


def _put(tally: audit.Tally, rows: np.ndarray, size: int) -> audit.Tally:
    """Returns a tally of `size` rows that is empty but for `rows`."""

    def spread(part: np.ndarray) -> np.ndarray:
        whole = np.zeros((size, part.shape[1]), part.dtype)
        whole[rows] = part
        return whole

    return jax.tree.map(spread, tally)
