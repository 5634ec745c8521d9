"""The config of any cell: a base recipe per data set, a noise and a method.

The baselines' settings are those in the code of the works that the paper follows (Ma et al. 2020,
Zhou et al. 2021, Ye et al. 2023). The others are from its Table 6 and Appendix B.2.
"""

from typing import Any, NamedTuple

from jaxnoise.papers import transcript

_SGD = {"optimizer.name": "sgd", "optimizer.momentum": 0.9, "optimizer.clip": 5.0}
_CIFAR = {**_SGD, "batch_size": 128, "optimizer.schedule": "cosine"}

BASES: dict[str, dict[str, Any]] = {
    "cifar10": {
        **_CIFAR,
        "data.source": "cifar10",
        "data.augment": "crop_flip",
        "data.mean": (0.49139968, 0.48215827, 0.44653124),
        "data.std": (0.24703233, 0.24348505, 0.26158768),
        "model.name": "cnn8",
        "epochs": 120,
        "optimizer.learning_rate": 0.01,
    },
    "cifar100": {
        **_CIFAR,
        "data.source": "cifar100",
        "data.augment": "crop_flip_rotate",
        "data.mean": (0.5071, 0.4865, 0.4409),
        "data.std": (0.2673, 0.2564, 0.2762),
        "model.name": "resnet34",
        "epochs": 200,
        "optimizer.learning_rate": 0.1,
    },
    "webvision": {
        **_SGD,
        "data.source": "./data/webvision",
        "data.augment": "webvision",
        "data.mean": (0.485, 0.456, 0.406),
        "data.std": (0.229, 0.224, 0.225),
        "model.name": "resnet50(zero_init_residual=True)",
        "epochs": 250,
        "batch_size": 512,
        "optimizer.learning_rate": 0.4,
        "optimizer.nesterov": True,
        "optimizer.schedule": "step",
        "optimizer.decay_rate": 0.97,
        "optimizer.decay_epochs": 1,
    },
    "clothing1m": {
        **_SGD,
        "data.source": "./data/clothing1m",
        "data.augment": "clothing1m",
        "data.mean": (0.6959, 0.6537, 0.6371),
        "data.std": (0.3113, 0.3192, 0.3214),
        "model.name": 'resnet50(pretrained="timm/resnet50.a1_in1k")',
        "epochs": 10,
        "batch_size": 256,
        "optimizer.learning_rate": 0.005,
        "optimizer.schedule": "step",
        "optimizer.decay_rate": 0.1,
        "optimizer.decay_epochs": 5,
        "optimizer.clip": 0.0,
    },
}

# The papers state A = -4, but their weights go with their code's log(1e-4).
_RCE_A = "A=-9.21034"
_NNCE = "nnce(min_prob=1e-8)"
_NNFL = "nnfl(gamma=0.5, min_prob=1e-8, detach=True)"
_NFL = "nfl(gamma=0.5, detach=True)"
_PLAIN = {"ce": "cross_entropy()", "mae": "mae()", "mse": "mse()"}

# Beside NCE, the authors' MAE is 1 - p, half of ours, so its weight is halved.
BASELINES = {
    "cifar10": {
        **_PLAIN,
        "gce": "gce(q=0.7)",
        "sce": f"sce(alpha=0.1, beta=1, {_RCE_A})",
        "nce": "nce()",
        "nce+mae": "nce()+0.5*mae()",
        "nce+rce": f"nce()+rce({_RCE_A})",
        "nce+aul": "nce()+4*aul(a=6.3, q=1.5)",
        "nce+agce": "nce()+4*agce(a=6, q=1.5)",
        "nce+nnce": f"5*nce()+5*{_NNCE}",
    },
    "cifar100": {
        **_PLAIN,
        "gce": "gce(q=0.7)",
        "sce": f"sce(alpha=6, beta=0.1, {_RCE_A})",
        "nce": "nce()",
        "nce+mae": "10*nce()+0.05*mae()",
        "nce+rce": f"10*nce()+0.1*rce({_RCE_A})",
        "nce+aul": "10*nce()+0.015*aul(a=6, q=3)",
        "nce+agce": "10*nce()+0.1*agce(a=1.8, q=3)",
        "nce+nnce": f"10*nce()+{_NNCE}",
    },
    # The paper takes these results from Ye et al., whose floor on probabilities is 1e-7.
    "webvision": {
        "ce": "cross_entropy()",
        "gce": "gce(q=0.7)",
        "sce": f"sce(alpha=10, beta=1, {_RCE_A})",
        "nce+rce": f"50*nce()+0.1*rce({_RCE_A})",
        "nce+agce": "50*nce()+0.1*agce(a=2.5, q=3)",
        "nce+nnce": "20*nce()+nnce(min_prob=1e-7)",
        "nfl+nnfl": f"20*{_NFL}+nnfl(gamma=0.5, min_prob=1e-7, detach=True)",
    },
    "clothing1m": {
        "ce": "cross_entropy()",
        "gce": "gce(q=0.6)",
        "sce": f"sce(alpha=10, beta=1, {_RCE_A})",
        "nce+rce": f"10*nce()+rce({_RCE_A})",
        "nce+agce": "50*nce()+0.1*agce(a=2.5, q=3)",
        "nce+nnce": f"5*nce()+0.1*{_NNCE}",
        "nfl+nnfl": f"5*{_NFL}+0.1*{_NNFL}",
    },
}

# (α, β, a) of α·NCE + β·loss(a). On CIFAR there is one for each of these kinds of noise.
_KINDS = ("symmetric", "asymmetric", "instance", "human")
BOUNDED: dict[str, dict[str, tuple[tuple[float, float, float], ...]]] = {
    "cifar10": {
        "vce": ((0, 10, 4), (0, 1, 0.6), (0, 5, 3.5), (0, 2, 1.4)),
        "vel": ((0, 11, 1.25), (0, 1.6, 2.7), (0, 5.7, 1.29), (0, 2.6, 1.7)),
        "vmse": ((0, 1, 30), (0, 1, 2), (0, 1, 15), (0, 1, 9)),
        "nce+vce": ((1, 10, 4), (1, 1, 0.6), (1, 5, 3.5), (1, 2, 1.4)),
    },
    "cifar100": {
        "vce": ((0, 1, 0.2), (0, 1, 0.9), (0, 1, 0.4), (0, 1, 0.9)),
        "nce+vce": ((5, 1, 0.2), (5, 1, 0.9), (5, 1, 0.4), (5, 1, 0.9)),
        "nce+vel": ((5, 1, 6), (5, 1, 2), (5, 1, 3.5), (5, 1, 2.1)),
        "nce+vmse": ((5, 1, 20), (5, 1, 30), (5, 1, 15), (5, 1, 15)),
    },
    "webvision": {"vce": ((0, 1, 0.015),), "nce+vce": ((5, 1, 0.02),)},
    "clothing1m": {"vce": ((0, 1, 0.05),), "nce+vce": ((1, 1, 0.6),)},
}

# The penalty on the weights, for each group of losses.
_L1, _L2 = "optimizer.l1", "optimizer.l2"
_REGULARIZERS = {
    "cifar10": {"baseline": {_L2: 1e-4}, "negative": {_L1: 5e-5}, "bounded": {_L1: 5e-5}},
    "cifar100": {"baseline": {_L2: 1e-5}, "negative": {_L1: 5e-7}, "bounded": {_L1: 5e-6}},
    "webvision": {"baseline": {_L2: 3e-5}, "negative": {_L1: 5e-6}, "bounded": {_L1: 6e-5}},
    "clothing1m": {"baseline": {_L2: 1e-3}, "negative": {_L2: 1e-3}, "bounded": {_L2: 1e-3}},
}

# Our choices where the paper gives none. They go into the run's note.
_DERIVED_BY_DATA = {"clothing1m": "the ImageNet weights are timm's resnet50.a1_in1k"}
_DERIVED_BY_METHOD = {
    ("cifar10", "vel"): "VEL's a is VCE's variation ratio, and its weight matches VCE's range",
    ("cifar10", "nce+vce"): "NCE+VCE on CIFAR-10 adds NCE with weight 1 to VCE's setting",
    ("cifar100", "vce"): "VCE on CIFAR-100 is NCE+VCE's setting without NCE",
    ("cifar100", "nce+vel"): "NCE+VEL's a is the variation ratio of NCE+VCE's a",
    ("clothing1m", "sce"): "SCE keeps A = log(1e-4), where the paper prints A = 3",
}


class NoiseSetting(NamedTuple):
    """A column of the paper's tables. `expression` is the config's `noise`."""

    kind: str
    expression: str
    rate: float = 0.0


def _synthetic_noises(class_map: str) -> dict[str, NoiseSetting]:
    """The authors' code changes an exact number of labels, rather than drawing each."""
    noises = {"clean": NoiseSetting("clean", "none()")}
    for kind, rates, options in (
        ("symmetric", (0.2, 0.4, 0.6, 0.8), "exact=True"),
        ("asymmetric", (0.1, 0.2, 0.3, 0.4), f'class_map="{class_map}", exact=True'),
        ("instance", (0.2, 0.4, 0.6), "exact=True"),
    ):
        for rate in rates:
            noises[f"{kind}{rate}"] = NoiseSetting(kind, f"{kind}(rate={rate}, {options})", rate)
    return noises


_CIFAR10N = {
    name: NoiseSetting("human", f'human("{name}")')
    for name in ("aggregate", "random1", "random2", "random3", "worst")
}
_CIFAR100N = {"noisy": NoiseSetting("human", 'human("fine")')}
NOISES = {
    "cifar10": _synthetic_noises("cifar10") | _CIFAR10N,
    # The paper says superclasses, but the code it follows cycles within blocks of five ids.
    "cifar100": _synthetic_noises("cifar100_blocks") | _CIFAR100N,
    "webvision": {"given": NoiseSetting("given", "none()")},
    "clothing1m": {"given": NoiseSetting("given", "none()")},
}


def recipe(data: str, method: str, noise: str = "") -> dict[str, Any]:
    """Returns a cell's settings. WebVision and Clothing1M need no noise.

    >>> cell = recipe("cifar10", "vce", "worst")
    >>> cell["loss"], cell["optimizer.l1"]
    ('2*vce(a=1.4)', 5e-05)
    """
    data = transcript.choose("data set", data, BASES)
    method = transcript.choose(f"{data} method", method, methods(data))
    if not noise and "given" in NOISES[data]:
        noise = "given"
    noise = transcript.choose(f"{data} noise", noise, NOISES[data])
    setting = NOISES[data][noise]
    return {
        **BASES[data],
        **_regularizer(data, method),
        "name": f"variation_bounded-{data}-{method}-{noise}",
        "loss": _loss(data, method, setting),
        "noise": setting.expression,
        "note": _note(data, method, setting),
    }


def methods(data: str) -> list[str]:
    """Returns the names of the losses that the paper trains on a data set."""
    return [*BASELINES[data], *BOUNDED[data]]


def bounded_loss(family: str, alpha: float, beta: float, a: float) -> str:
    """Returns α·NCE + β·family(a), as a config's `loss`.

    >>> bounded_loss("vce", 5, 1, 0.4), bounded_loss("vce", 0, 10, 4)
    ('5*nce()+vce(a=0.4)', '10*vce(a=4)')
    """
    terms = []
    for weight, term in ((alpha, "nce()"), (beta, f"{family}(a={a:g})")):
        if weight == 1:
            terms.append(term)
        elif weight != 0:
            terms.append(f"{weight:g}*{term}")
    return "+".join(terms)


def _loss(data: str, method: str, noise: NoiseSetting) -> str:
    if method in BOUNDED[data]:
        # Clean labels take the setting of symmetric noise, which is first.
        index = _KINDS.index(noise.kind) if noise.kind in _KINDS else 0
        return bounded_loss(method.removeprefix("nce+"), *BOUNDED[data][method][index])
    if (data, method, noise.kind, noise.rate) == ("cifar10", "gce", "symmetric", 0.8):
        return "gce(q=0.9)"  # By Table 7, which repeats this cell's result.
    return BASELINES[data][method]


def _regularizer(data: str, method: str) -> dict[str, float]:
    if method in BOUNDED[data]:
        return _REGULARIZERS[data]["bounded"]
    if method in ("nce+nnce", "nfl+nnfl"):
        return _REGULARIZERS[data]["negative"]
    return _REGULARIZERS[data]["baseline"]


def _note(data: str, method: str, noise: NoiseSetting) -> str:
    derived = _DERIVED_BY_METHOD.get((data, method), "")
    if (data, method, noise.kind) == ("cifar100", "nce+vel", "asymmetric"):
        derived = ""  # The one legible setting of VEL in Table 6.
    return transcript.note(derived, _DERIVED_BY_DATA.get(data, ""))
