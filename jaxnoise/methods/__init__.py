"""Ways to train that need more than a loss: state per example, several views, a teacher."""

from jaxnoise.methods._method import Batch, Method, Network, plain

__all__ = ["Batch", "Method", "Network", "plain"]
