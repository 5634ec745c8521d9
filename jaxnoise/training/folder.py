"""The run folder: reading it, and writing it so that a crash never leaves half a file."""

import contextlib
import importlib.metadata
import itertools
import json
import re
import shlex
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import jax
from etils import epath

from jaxnoise import __version__, files
from jaxnoise import config as configs
from jaxnoise.errors import MEND, StaleRun, UserError
from jaxnoise.mesh import barrier
from jaxnoise.training.fingerprint import Fingerprint, changes

FORMAT_VERSION = 2
UNFINISHED_SUMMARY = "summary.partial.json"  # The results, until the model is exported too.

# Settings that do not change the result, and so may differ when a run resumes.
FREE_KEYS = {"name", "note", "checkpoint_minutes", "shard_parameters", "report"}
# A folder that has any of these but no config.json is someone's own, and a run would write over it.
_OWN_FILES = (
    UNFINISHED_SUMMARY,
    *("checkpoints", "auto", "model", "metrics.jsonl", "summary.json", "report.html", "audit.json"),
    *("label_issues.csv", "model.json", "preprocessing.json", "generations.jsonl"),
    *("evidence.npz", "predictions.npz", "row_checksums.bin", "row_checksums.npz"),
    *("image_depth.json", "label_issues.npz", "ensemble.npz", "adapter", "suspects.json"),
)
_OWNER_FILE = ".owner"  # In a bucket: which start of the run may write.
_PACKAGES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class RunFolder:
    """A run's files, on a local disk or in a bucket. Only the first process writes."""

    def __init__(self, path: files.PathLike) -> None:
        self.path = epath.Path(path)
        self._owner = ""
        if files.is_local(path):
            self.path = self.path.expanduser().resolve()

    def record(self) -> dict[str, Any]:
        """Returns `config.json`. Reading it imports nothing that it names."""
        file = self.path / "config.json"
        try:
            record = json.loads(file.read_text())
            newer = record["format_version"] > FORMAT_VERSION
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{self.path} has no config.json written by jaxnoise. Give another --workdir."
            ) from error
        if newer:
            raise UserError(f"{self.path} was written by a newer jaxnoise. Upgrade to open it.")
        return record

    def settings(self) -> dict[str, Any]:
        """Returns the run's settings by dotted key, with defaults for keys newer than the run."""
        saved = configs.flatten({k: v for k, v in self.record().items() if k in _sections()})
        return configs.flatten(configs.resolve(saved))

    def fingerprint(self) -> Fingerprint:
        """Returns the fingerprint with which the run began."""
        record = self.record()
        # Format 1 has one or two parts, each under a key of its own.
        old = {part: record.get(f"{part}_fingerprint") for part in ("data", "frozen")}
        return record.get("fingerprint") or {k: str(v) for k, v in old.items() if v is not None}

    def metrics(self) -> list[dict[str, Any]]:
        """Returns the lines of `metrics.jsonl`."""
        remedy = "delete it, which loses only the curves of a finished run"
        return self._read("metrics.jsonl", str.splitlines, remedy)

    def summary(self) -> dict[str, Any] | None:
        """Returns `summary.json`, which only a finished run has."""
        remedy = "delete it and repeat the run's command, which replaces its other results too"
        return next(iter(self._read("summary.json", lambda text: [text], remedy)), None)

    def _read(self, name: str, split: Callable[[str], list[str]], remedy: str) -> list[Any]:
        """Returns the JSON objects in a file, or none if there is no such file."""
        file = self.path / name
        if not file.exists():
            return []
        try:
            return [{**json.loads(part)} for part in split(file.read_text())]
        except (ValueError, TypeError) as error:
            raise UserError(f"{file} is damaged. Restore it from a copy, or {remedy}.") from error

    def write(self, name: str, content: bytes | str) -> None:
        """Replaces a file in one step."""
        if jax.process_index() != 0:
            return
        self.check_owner()
        file = self.path / name
        try:
            files.write_atomically(file, content)
        except OSError as error:
            raise UserError(f"Cannot write {file}: {error}. {MEND}") from error

    def check_owner(self) -> None:
        """Stops a run whose folder in a bucket a later start has claimed."""
        # Only a token that was read counts: the write that follows reports a bucket's failure.
        with contextlib.suppress(OSError):
            if self._owner and (self.path / _OWNER_FILE).read_text() != self._owner:
                raise UserError(
                    f"A later start of this run has taken over {self.path}. Leave it to that one."
                )

    def remove(self, name: str) -> None:
        if jax.process_index() == 0:
            (self.path / name).unlink(missing_ok=True)

    def write_json(self, name: str, value: dict[str, Any]) -> None:
        self.write(name, json.dumps(value, indent=2) + "\n")

    def write_metrics(self, history: list[dict[str, Any]]) -> None:
        self.write("metrics.jsonl", "".join(json.dumps(line) + "\n" for line in history))

    def check(self, config: configs.Settings, fingerprint: Fingerprint | None = None) -> None:
        """Refuses a folder that holds anything but this same run."""
        if not any((self.path / name).exists() for name in ("config.json", *_OWN_FILES)):
            return
        saved = self.settings()
        if not configs.resolve(config).language.export:  # The way out where the export fails.
            saved["language.export"] = False
        differences = [
            f"{key} ({saved[key]!r} there, {value!r} here)"
            for key, value in configs.flatten(config).items()
            if value != saved[key] and key not in FREE_KEYS
        ]
        if differences:
            raise UserError(
                f"{self.path} holds a run that differs in {', '.join(differences)}.\n"
                + self._remedy(config, "that run's settings")
            )
        if causes := ", ".join(changes(self.fingerprint(), fingerprint or {})):
            raise StaleRun(
                f"{self.path} holds a run that differs in {causes}.\n"
                + self._remedy(config, "undo the change"),
                causes,
            )

    def _remedy(self, config: configs.Settings, alternative: str) -> str:
        if not configs.flatten(config).get("data.verified"):
            return f"Give another --workdir, or {alternative}."
        stem = re.sub(r"-checked\d+$", "", self.path.name)
        paths = (self.path.parent / f"{stem}-checked{number}" for number in itertools.count(1))
        free = shlex.quote(str(next(path for path in paths if not path.exists())))
        return f"That run is kept. To train with the checked labels, repeat with --workdir {free}"

    @contextlib.contextmanager
    def claim(self, config: configs.Settings, fingerprint: Fingerprint) -> Iterator[None]:
        """Starts or reopens the run, and keeps the folder to one writer meanwhile.

        In a bucket a lock would outlive a pre-empted machine, so there the latest start wins.
        """
        with contextlib.ExitStack() as stack:
            if jax.process_index() == 0 and self.summary() is None:
                stack.enter_context(files.lock(self.path, wait=False))
            self.check(config, fingerprint)
            if jax.process_index() == 0 and not files.is_local(self.path) and not self.summary():
                self._owner = ""
                self.write(_OWNER_FILE, owner := uuid.uuid4().hex)
                self._owner = owner
            restart = self.has_old_auto() and self.summary() is None
            new = restart or not (self.path / "config.json").exists()
            barrier()  # No process may see a folder that the first has only begun.
            if restart and jax.process_index() == 0:
                self._set_old_auto_aside()
            if new:
                self.write_json("config.json", _record(config, fingerprint))
            barrier()
            yield

    def has_old_auto(self) -> bool:
        """Whether this is a run of format 1's `loss='auto'`, a procedure that no longer exists."""
        if not (self.path / "config.json").exists():
            return False
        record = self.record()
        return record["format_version"] == 1 and record["loss"].strip() in ("auto", "auto()")

    def _set_old_auto_aside(self) -> None:
        """Moves what a new run would write over. Until config.json changes, it can be redone."""
        kept = self.path / "auto" / "format-1"
        self.write("auto/format-1/config.json", (self.path / "config.json").read_bytes())
        for name in (*_OWN_FILES, "tensorboard"):
            if name != "auto" and (self.path / name).exists():
                (self.path / name).rename(kept / name)
        print(
            "This unfinished run began under an earlier loss='auto', so the new procedure starts "
            f"from the beginning. The earlier files are kept in {kept.parent}."
        )


def _sections() -> set[str]:
    return {key.partition(".")[0] for key in configs.DEFAULTS}


def _record(config: configs.Settings, fingerprint: Fingerprint) -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        **configs.resolve(config).to_dict(),
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint,
        "versions": {"jaxnoise": __version__, **versions},
    }
