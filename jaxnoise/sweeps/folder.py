"""A sweep's folder."""

import contextlib
import os
from collections.abc import Iterator

from jaxnoise import files
from jaxnoise.errors import UserError
from jaxnoise.sweeps.runs import Run
from jaxnoise.training.folder import FORMAT_VERSION, RunFolder

_MARKER = "sweep.json"
_ERROR = "error.txt"
_OWN_FILES = ("results.csv", "table.md", "table.tex", "figure.pdf", "report.html")


class SweepFolder:
    """A run folder per run, and the tables of their results.

    Any number of machines may share it, as long as each trains other runs.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._files = RunFolder(path)
        self.path = self._files.path
        self.write = self._files.write
        self.remove = self._files.remove
        others = [name for name in ("config.json", *_OWN_FILES) if (self.path / name).exists()]
        if others and not (self.path / _MARKER).exists():
            raise UserError(
                f"{self.path} holds a {others[0]} that no sweep wrote. Give another --workdir."
            )

    def run_folder(self, run: Run) -> RunFolder:
        return RunFolder(self.path / run.folder)

    def has_begun(self, run: Run) -> bool:
        return (self.run_folder(run).path / "config.json").exists()

    def error(self, run: Run) -> str:
        """Returns why the run's last attempt failed, if it did."""
        file = self.run_folder(run).path / _ERROR
        return file.read_text().partition("\n")[0] if file.exists() else ""

    def record_error(self, run: Run, cause: str, details: str) -> None:
        first_line = " ".join(cause.split())
        self.run_folder(run).write(_ERROR, f"{first_line}\n{details}")

    def forget_error(self, run: Run) -> None:
        self.run_folder(run).remove(_ERROR)

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Makes machines take turns, so that the last to write has seen the others' runs."""
        with files.lock(self.path, wait=True):
            self._files.write_json(_MARKER, {"format_version": FORMAT_VERSION})
            yield
