"""The estimator: it builds and trains the task that the command would, with no run folder."""

import contextlib
import json
import numbers
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from ml_collections import ConfigDict
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from jaxnoise import command, files, mesh
from jaxnoise import config as configs
from jaxnoise.data import conforming, sources
from jaxnoise.data.tables import Preprocessing, spellings
from jaxnoise.errors import UserError
from jaxnoise.estimator import _inputs, _issues, _page
from jaxnoise.estimator._labels import Labels, pandas_index, sorting_order, verified_setting
from jaxnoise.tasks import settings as shared
from jaxnoise.tasks.classification import build, results
from jaxnoise.tasks.classification.auto import library
from jaxnoise.tasks.classification.auto.task import CrossValidation
from jaxnoise.tasks.classification.label_issues import LabelIssues
from jaxnoise.tasks.classification.predictor import Predictor, Reader
from jaxnoise.training.progress import say

type Names = str | Sequence[Any]

# The parameters that are the settings of the same names under `data`.
_LISTS = "id_column", "ignore_columns", "keep_columns", "ignore_labels"
_ENCODERS = "text_model", "image_model"
_SETTINGS = (
    *(key for key in library.SETTINGS if key != "seed"),
    *("data.merge_labels", "data.image_folder", "data.image_size"),
)


class RobustClassifier(ClassifierMixin, BaseEstimator):
    """Learns from labels of which some are wrong, and finds those. It has nothing to tune.

    It is `--config custom` without a run folder: a frame gives the label issues and predictions
    that the command gives for its CSV file.

    Args:
      id_column: The column that names each row. Rows with one id are held out together. By default
        it is the column `id`, else a pandas index without repeats.
      ignore_columns: Columns that must not be features.
      keep_columns: Columns to use although they look like ids, dates or leaks.
      ignore_labels: Labels that mean "no label", such as `[-1]`.
      text_model: The pretrained encoder for text: a hub name, a folder, `"auto"`, or `"none"` to
        work offline.
      image_model: The same for pictures.
      settings: Changes to the `custom` config's training, such as `{"epochs": 5}`.
      random_state: Decides the folds, the initial weights and the order of examples.
      verbose: Whether to print what the command prints.

    Attributes:
      classes_: The classes in sorted order, in the labels' own type.
      label_issues_: The columns of `label_issues.csv`, with a row per input row, in input order.
        It is a frame like `X` or else `y`, with its index; for lists and arrays, a record array.
      summary_: The audit's entries of `summary.json`, such as `estimated_noise_range` and `weak`.
      notes_: Lines on how the data was read: what each column was used as, and what was left out.
      n_features_in_: The number of columns, unless `X` was a list of texts.
      feature_names_in_: Their names as text, if `X` was a frame.
    """

    def __init__(
        self,
        *,
        id_column: str | None = None,
        ignore_columns: Names = (),
        keep_columns: Names = (),
        ignore_labels: Names = (),
        text_model: str = "auto",
        image_model: str = "auto",
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        verbose: bool = False,
    ) -> None:
        self.id_column = id_column
        self.ignore_columns = ignore_columns
        self.keep_columns = keep_columns
        self.ignore_labels = ignore_labels
        self.text_model = text_model
        self.image_model = image_model
        self.settings = settings
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any, *, verified: Any = None, report: files.PathLike | None = None
    ) -> Self:
        """Trains by cross-validation, and audits each label.

        Args:
          X: A pandas or Polars frame, a list of texts, `[N, D]` features or `[N, H, W, C]` images.
          y: A label for each row, in the same order. Rows where it is missing are left out.
          verified: Labels that a person has checked, which training and the audit trust. Either a
            file or frame of `id` and `label`, such as the page's `decisions.csv`, or a label for
            each row, which is missing where nobody has checked it.
          report: An .html file to write: the page in which a person reviews the labels.

        Raises:
          UserError: A `ValueError` that says how to mend the input.
        """
        x, config = _inputs.checked(X), self._config()
        page = _page.checked_path(report) if report else None
        labels = Labels.of(y, x.shape[0])
        labels.check_classes()
        kind = (_inputs.Arrays if _inputs.is_numeric(x) else _inputs.Tables).of(x)

        with self._running():
            source, reading = kind.source(x, labels, build.table_options(config))
            data = {
                "source": files.InMemory("X", source),
                "verified": verified_setting(verified, x.shape[0], pandas_index(X, y)),
            }
            config = configs.resolve(config, reading, {"data": data})
            shared.check_batch(config.batch_size, config.microbatches)
            task, notes = build.build(config, sources.load)
            assert isinstance(task, CrossValidation)
            classes = labels.to_numpy(labels.rows_of(task.dataset.class_names))
            order = sorting_order(classes)
            notes = [_in_own_terms(note) for note in notes]
            say("\n".join(notes))
            trained = shared.fit(task, config, folder=None)
            fitted = task.combine(trained.model)
            if page:
                _page.write(page, task, trained, fitted, config)
            issues = LabelIssues.of(task.dataset, task.given, [(task.train_rows, fitted.issues)])
            say("\n".join(results.closing_lines(issues.summary, [])))

        self._kind, self._class_ids = kind, order
        self._reader = _reader(task, config)
        self._predictor = Predictor(
            task.spec, trained.model, config.batch_size, config.data.augment, fitted.model
        )
        self.classes_, self.summary_, self.notes_ = classes[order], issues.summary, notes
        self.label_issues_ = _issues.like(_issues.by_row(issues, x, labels, self._id_column), X, y)
        self._record_features(x)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns each row's likeliest class; a close call goes to the rarer one.

        A frame's columns are found by name, so they may be in any order, and others are ignored.
        """
        class_ids = self._apply(X)[1]
        return self.classes_[np.argsort(self._class_ids)[class_ids]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns `[N, K]` calibrated probabilities of the true class, ordered as `classes_`."""
        probabilities = self._apply(X)[0][:, self._class_ids].astype(float)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy on the rows that have a label. A wrong label counts as an error."""
        predicted = self._apply(X)[1]
        table, rows = Labels.of(y, len(predicted)).labelled(self._reader.options)
        if not len(rows):
            raise UserError("y has no labels to score against. Fill some in.")
        find = spellings.finder(self._predictor.spec.class_names)
        given = np.array([find(cell) for cell in table.columns["y"].tolist()])
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(np.average(given == predicted[rows], weights=weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.input_tags.three_d_array = True
        return tags

    def _apply(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Returns probabilities and predictions, with the classes in the trainer's order."""
        check_is_fitted(self)
        source = self._kind.read(_inputs.checked(X), "")
        with self._running():
            examples, _, notes = self._reader(source)
            for note in notes:
                say(note)
            return self._predictor(examples)

    @property
    def _id_column(self) -> str:
        return self._reader.preprocessing.id_column if self._reader.preprocessing else ""

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        """Sets up JAX as a command has it, for this thread and until the block ends."""
        with command.quiet(not self.verbose), jax.set_mesh(mesh.create()), jax.enable_x64(False):
            try:
                yield
            except UserError as error:
                error.args = (_in_own_terms(str(error)),)
                raise

    def _config(self) -> ConfigDict:
        library.check_settings(self.settings or {}, _SETTINGS, "RobustClassifier")
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        data = {name: _listed(getattr(self, name)) for name in _LISTS}
        for name in _ENCODERS:  # Left empty, a named network needs no encoder.
            data[name] = "" if getattr(self, name) == "auto" else getattr(self, name) or "none"
        custom = configs.load(str(configs.shipped()["custom"]))
        own = {"name": "RobustClassifier", "seed": seed, "data": data}
        return configs.resolve(custom, self.settings or {}, own)

    def _record_features(self, x: _inputs.Inputs) -> None:
        for name in ("n_features_in_", "feature_names_in_"):  # Those of an earlier fit.
            self.__dict__.pop(name, None)
        if not _inputs.is_flat(x):
            self.n_features_in_ = x.shape[1]
        if isinstance(self._kind, _inputs.Tables) and files.is_frame(x):
            self.feature_names_in_ = np.array(self._kind.names, object)


def _in_own_terms(message: str) -> str:
    """Returns one of the command's messages with its settings named as this class has them.

    >>> _in_own_terms("To train without it, add --config.data.text_model=none.")
    'To train without it, add text_model="none".'
    """
    message = re.sub(
        r"[Nn]ame [^.:]* --config.data.label_column=NAME", "Give classes as y", message
    )
    setting = rf"(?:--config\.)?data\.({'|'.join((*_LISTS, *_ENCODERS))})"
    return re.sub(setting, r"\1", re.sub(rf"{setting}=(\w+)", r'\1="\2"', message))


def _listed(names: Names | None) -> str:
    """Returns one name or several, of any type, as a setting has them."""
    if names is None:
        return ""
    return str(names) if np.isscalar(names) else ",".join(map(str, names))


def _reader(task: CrossValidation, config: ConfigDict) -> Reader:
    """Returns what `predict` makes from the files that a run would have saved."""
    saved = task.dataset.files
    table, depth = saved.get(Preprocessing.FILE), saved.get(conforming.DEPTH_FILE)
    preprocessing = Preprocessing.from_json(table) if table else None
    bits = json.loads(depth)["bits"] if depth else 0
    return Reader(task.spec, preprocessing, build.table_options(config), bits)
