import re
from pathlib import Path

import pytest

from jaxnoise import config
from jaxnoise.errors import UserError


def test_text_takes_the_type_of_the_default():
    got = config.resolve(
        {"optimizer.clip": "5", "optimizer.nesterov": "False", "data.mean": "(0.5, 0.25)"}
    )
    assert (got.optimizer.clip, got.optimizer.nesterov, got.data.mean) == (5.0, False, (0.5, 0.25))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("learning_rate", 1, "Did you mean optimizer.learning_rate"),
        ("epochs", "2.5", "whole number"),
        ("batch_size", 0, "from 1"),
        ("optimizer.l2", "nan", "cannot be nan"),
        ("data.mean", "0.5,nan,0.5", "finite numbers"),
        ("select", "best", "last, validation"),
        ("report", "maybe", "true or false"),
        ("loss", None, "takes text"),
    ],
)
def test_bad_settings(key, value, message):
    with pytest.raises(UserError, match=message):
        config.resolve({key: value})


def test_a_file_gives_part_of_the_settings_and_the_name(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("def get_config(n='1'):\n    return {'epochs': n}\n")
    got = config.load(f"{path}:7")
    assert (got.name, got.epochs, got.batch_size) == ("mine", 7, 128)


def test_a_broken_file_is_one_line(tmp_path):
    path = tmp_path / "broken.py"
    path.write_text("def get_config(:")
    with pytest.raises(UserError, match=r"^[^\n]*SyntaxError[^\n]*$"):
        config.load(str(path))


def test_the_manual_lists_every_key():
    pages = (Path(__file__).parents[1] / "docs").glob("*.md")
    quoted = set(re.findall(r"`([\w.]+)`", "".join(page.read_text() for page in pages)))
    assert set(config.DEFAULTS) <= quoted
