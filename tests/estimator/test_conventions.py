"""scikit-learn's own checks of an estimator."""

import jax
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxnoise.estimator import RobustClassifier

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def quick_compiles():
    """The checks fit on some twenty shapes of data, and each is compiled to run a few steps."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@parametrize_with_checks([RobustClassifier(settings={"epochs": 1, "model.name": "mlp(widths=())"})])
def test_check(estimator, check):
    check(estimator)
