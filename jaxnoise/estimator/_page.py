"""report.html for a fit that has no run folder."""

import tempfile

from etils import epath
from ml_collections import ConfigDict

from jaxnoise import command, files, train
from jaxnoise.errors import UserError
from jaxnoise.tasks.classification.auto import Fitted
from jaxnoise.tasks.classification.auto.task import CrossValidation
from jaxnoise.training.folder import RunFolder
from jaxnoise.training.loop import Trained


def checked_path(report: files.PathLike) -> epath.Path:
    """Refuses, before any training, a path that is no place for a page."""
    file = epath.Path(report).expanduser()
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise UserError(f"The report cannot be {file}. Give the name of an .html file.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot write {file}: {error}. Give another report.") from error
    return file


def write(
    file: epath.Path, task: CrossValidation, trained: Trained, fitted: Fitted, config: ConfigDict
) -> None:
    """Pages are drawn from run folders alone, so this makes one for the moment."""
    results = task.results_of(trained.model, fitted)
    with tempfile.TemporaryDirectory() as path:
        folder = RunFolder(path)
        with command.quiet(), folder.claim(config, task.fingerprint):
            folder.write_metrics(trained.history)
            train.write_results(task, trained, results, config, folder)
        files.write_atomically(file, (folder.path / "report.html").read_bytes())
