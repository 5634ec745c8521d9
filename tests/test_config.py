import re
from pathlib import Path

import numpy as np
import pytest
from etils import epath

from jaxnoise import config, expressions, losses
from jaxnoise.errors import UserError
from tests.losses.catalog import complement_squared, every_loss


class Weighted(losses.SeparableLoss):
    weights: np.ndarray
    power: float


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


def test_a_loss_is_saved_as_text_that_gives_it_back_exactly():
    awkward = [
        losses.vce(a=1 / 3) / 7 + losses.nfl(0.1 + 0.2),
        losses.wrll(np.arange(30) / 7),
        Weighted(np.float32([0.1, 0.7]), 2.0),
    ]
    for loss in [*every_loss(3).values(), *awkward]:
        text = config.resolve({"loss": loss}).loss
        known = {"frequencies": np.ones(3), "num_classes": 3}
        assert expressions.evaluate(text, expressions.functions(losses), **known) == loss, text
    assert config.resolve({"loss": 10 * losses.vce(a=4)}).loss == "10*vce(a=4)"


def test_paths_and_functions_become_text_also_in_a_config_file():
    given = config.default()
    given.data.source, given.data.test_source = Path("a/b.csv"), epath.Path("gs://b/x.csv")
    given.noise, given.loss = complement_squared, losses.mae()
    got = config.resolve(given)
    assert (got.data.source, got.data.test_source) == ("a/b.csv", "gs://b/x.csv")
    assert (got.noise, got.loss) == ("tests.losses.catalog.complement_squared", "mae()")


def test_a_function_without_a_name_is_refused_with_the_remedy():
    with pytest.raises(UserError, match="Define it with def"):
        config.resolve({"loss": losses.separable(lambda p: 1 - p)})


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
