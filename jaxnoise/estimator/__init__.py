"""`--config custom` as a scikit-learn classifier, for data that is in memory."""

from jaxnoise.estimator._classifier import RobustClassifier

__all__ = ["RobustClassifier"]
