"""Learning from wrong labels, in JAX. Importing the package loads only its pure core."""

from jaxnoise import _launch, audit, labels, losses, methods, noise, theory  # noqa: F401

__all__ = ["audit", "labels", "losses", "methods", "noise", "theory"]
__version__ = "0.1.0"
