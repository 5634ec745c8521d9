"""Losses that survive wrong labels, all called as `loss(logits, labels, axis=-1, where=None)`."""

from jaxnoise.losses._additive import additive, nrfl, rll, wrll
from jaxnoise.losses._asymmetric import ael, agce, aul, epsilon_softmax
from jaxnoise.losses._binary import binary
from jaxnoise.losses._classic import cross_entropy, focal, gce, js, mae, rce, sce, taylor_ce
from jaxnoise.losses._forward import forward
from jaxnoise.losses._head import linear_head
from jaxnoise.losses._loss import Loss
from jaxnoise.losses._separable import SeparableLoss, separable
from jaxnoise.losses._symmetric import nce, nfl, nnce, nnfl, normalize, symmetrize, unhinged
from jaxnoise.losses._variation import mse, vce, vel, vmse

__all__ = [
    "Loss",
    "SeparableLoss",
    "additive",
    "ael",
    "agce",
    "aul",
    "binary",
    "cross_entropy",
    "epsilon_softmax",
    "focal",
    "forward",
    "gce",
    "js",
    "linear_head",
    "mae",
    "mse",
    "nce",
    "nfl",
    "nnce",
    "nnfl",
    "normalize",
    "nrfl",
    "rce",
    "rll",
    "sce",
    "separable",
    "symmetrize",
    "taylor_ce",
    "unhinged",
    "vce",
    "vel",
    "vmse",
    "wrll",
]
