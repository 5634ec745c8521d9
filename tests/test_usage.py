import re
import subprocess
import sys

import pytest

from jaxnoise import papers, usage


@pytest.mark.parametrize("module", usage.PARSERS)
def test_help_imports_no_library(module):
    line = [sys.executable, "-X", "importtime", "-m", module, "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert done.stdout.startswith(f"usage: python -m {module} ")
    assert "jaxnoise.usage" in done.stderr
    assert not re.search(r"\| +(jax|numpy|flax|orbax)\b", done.stderr)


def test_help_names_the_papers_tables():
    assert set(re.findall(r"\w+/(?:table|figure)\w+", usage.sweep().format_help())) == set(
        papers.TABLES
    )
