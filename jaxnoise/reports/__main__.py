"""Draws a run's report.html again, from its folder alone."""

import zipfile
from collections.abc import Sequence

import jax

from jaxnoise import command, usage
from jaxnoise.errors import UserError
from jaxnoise.reports import features, run_page
from jaxnoise.training.folder import RunFolder


def main(argv: Sequence[str] | None = None) -> None:
    with command.short_errors():
        arguments = usage.reports().parse_args(argv)
        embeddings = features.installed() if arguments.embeddings is None else arguments.embeddings
        features.check_installed(embeddings)
        folder = RunFolder(arguments.folder)
        folder.write("report.html", _page(folder, embeddings))
        print(folder.path / "report.html")


def _page(folder: RunFolder, embeddings: Sequence[str]) -> str:
    if not (folder.path / "config.json").exists():
        raise UserError(f"{folder.path} has no config.json. Give the folder of one run.")
    try:
        return run_page(folder, folder.summary() or {}, embeddings)
    except UserError:
        raise
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise UserError(
            f"A file in {folder.path} is damaged ({error}). Restore it from a copy."
        ) from error


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")  # The run may still hold the accelerator.
    main()
