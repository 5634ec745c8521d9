import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxnoise import models
from jaxnoise.errors import UserError
from jaxnoise.models import inception, layers

CIFAR, DIGITS, IMAGENET = (32, 32, 3), (8, 8, 1), (224, 224, 3)
IMAGES = np.random.default_rng(0).standard_normal((8, *DIGITS), np.float32)


def outline(name, *arguments, **options):
    return nnx.eval_shape(lambda: getattr(models, name)(*arguments, rngs=nnx.Rngs(0), **options))


@nnx.jit
def step(model, x):
    """Returns the logits and the gradient of their mean sine, and updates the running averages."""

    def objective(model):
        logits = model(x)
        return jnp.sin(logits).mean(), logits

    gradient, logits = nnx.grad(objective, has_aux=True)(model)
    return logits, gradient


@pytest.mark.parametrize(
    ("name", "shape", "classes", "options", "count"),
    [
        ("cnn4", (28, 28, 1), 10, {}, 422_090),
        ("cnn8", CIFAR, 10, {}, 1_639_794),
        ("resnet18", CIFAR, 10, {}, 11_173_962),
        ("resnet18", IMAGENET, 1000, {"stem": "imagenet"}, 11_689_512),
        ("resnet34", CIFAR, 10, {}, 21_282_122),
        ("resnet34", CIFAR, 100, {}, 21_328_292),
        ("resnet50", IMAGENET, 1000, {}, 25_557_032),
        ("googlenet", IMAGENET, 1000, {"stem": "imagenet"}, 6_624_904),
        ("mlp", (5,), 3, {"widths": (4,)}, 39),
    ],
)
def test_parameter_count(name, shape, classes, options, count):
    parameters = jax.tree.leaves(nnx.state(outline(name, shape, classes, **options), nnx.Param))
    assert sum(p.size for p in parameters) == count
    assert {p.dtype for p in parameters} == {np.dtype("float32")}


@pytest.mark.parametrize("name", models.__all__)
def test_bfloat16_model_takes_digits_and_gives_float32(name):
    model = outline(name, DIGITS, 10, dtype=jnp.bfloat16)
    graph, state = nnx.split(model)

    def run(state):
        model = nnx.merge(graph, state, copy=True)
        return model.head(model.features(IMAGES)), nnx.state(model)

    logits, after = jax.eval_shape(run, state)
    assert logits.shape == (8, 10)
    assert {x.dtype for x in jax.tree.leaves((logits, after))} == {np.dtype("float32")}
    assert len({graph, nnx.graphdef(outline(name, DIGITS, 10, dtype="bfloat16"))}) == 1


def test_initial_weights_follow_the_seed_and_the_recipe():
    first, again, other = (models.cnn4(DIGITS, 10, rngs=nnx.Rngs(seed)) for seed in (0, 0, 1))
    np.testing.assert_array_equal(first.head.kernel[...], again.head.kernel[...])
    assert not np.allclose(first.head.kernel[...], other.head.kernel[...])
    for kernel, fan in (first.convs[1].kernel, 9 * 32), (first.hidden.kernel, 256 + 128):
        assert np.abs(kernel[...]).max() == pytest.approx((6 / fan) ** 0.5, rel=1e-2)


def test_training_step_and_evaluation_equal_pytorch():
    torch = pytest.importorskip("torch")
    from benchmarks import torch_models

    ours, theirs = models.cnn4(DIGITS, 10, rngs=nnx.Rngs(0)), torch_models.cnn4(DIGITS, 10)
    ours.convs[0].norm.scale[...] = np.linspace(-1, 1, 32)  # A negative scale turns pooling over.

    def in_pytorch_order(state):
        a, b = state["convs"][0], state["convs"][1]
        layers = [a, a["norm"], b, b["norm"], state["hidden"], state["norm"], state["head"]]
        for layer in layers:
            weight = np.array(layer["kernel" if "kernel" in layer else "scale"][...])
            if layer is layers[4]:
                weight = weight.reshape(2, 2, 64, -1).transpose(2, 0, 1, 3).reshape(256, -1)
            yield weight.transpose(3, 2, 0, 1) if weight.ndim == 4 else weight.T
            yield np.array(layer["bias"][...])

    for target, value in zip(theirs.parameters(), in_pytorch_order(nnx.state(ours)), strict=True):
        target.data.copy_(torch.tensor(value))
    x = torch.tensor(IMAGES).permute(0, 3, 1, 2)
    expected = theirs(x)
    expected.sin().mean().backward()
    logits, gradient = step(ours, IMAGES)
    np.testing.assert_allclose(logits, expected.detach(), atol=3e-5)
    for target, value in zip(theirs.parameters(), in_pytorch_order(gradient), strict=True):
        np.testing.assert_allclose(value, target.grad, atol=1e-5)

    logits = nnx.jit(lambda model: model(IMAGES))(nnx.view(ours, use_running_average=True))
    np.testing.assert_allclose(logits, theirs.eval()(x).detach(), atol=3e-5)


def test_four_devices_agree_with_one():
    def run(x):
        model = models.cnn4(DIGITS, 10, rngs=nnx.Rngs(0))
        return jax.tree.leaves((step(model, x), nnx.state(model, nnx.BatchStat)))

    expected = run(IMAGES)
    mesh = Mesh(np.array(jax.devices()), ("data",))
    with jax.set_mesh(mesh):
        found = run(jax.device_put(IMAGES, NamedSharding(mesh, PartitionSpec("data"))))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-5)


def test_recomputing_a_branch_changes_neither_gradients_nor_statistics(monkeypatch):
    def run():
        convs = [layers.ConvNorm(16, 16, size, rngs=nnx.Rngs(0)) for size in (1, 3)]
        graph, params, statistics = nnx.split(convs, nnx.Param, ...)

        def objective(x, params):
            convs = nnx.merge(graph, params, statistics, copy=True)
            y = inception._branch(x, *convs, pool=True)
            return jnp.sin(y).mean(), nnx.state(convs, nnx.BatchStat)

        x = np.random.default_rng(0).standard_normal((4, 4, 2, 16), np.float32)
        traced = jax.jit(jax.grad(objective, (0, 1), has_aux=True)).trace(x, params)
        return "remat" in str(traced.jaxpr), jax.tree.leaves(traced.lower().compile()(x, params))

    recomputed, expected = run()
    assert not recomputed
    monkeypatch.setattr(inception, "_RECOMPUTE_ABOVE", 0)
    recomputed, found = run()
    assert recomputed
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)
    assert (found[-1] != 1).all()  # A running variance, which starts at 1.


def test_a_branch_in_evaluation_can_be_a_constant_of_jit():
    conv = nnx.view(layers.ConvNorm(1, 4, 1, rngs=nnx.Rngs(0)), use_running_average=True)
    assert jax.eval_shape(lambda x: inception._branch(x, conv), IMAGES).shape == (8, 8, 8, 4)
    np.testing.assert_array_equal(conv.norm.var[...], 1)


@pytest.mark.slow
def test_bfloat16_stays_near_float32():
    exact, rounded = (
        step(models.cnn4(DIGITS, 10, rngs=nnx.Rngs(0), dtype=dtype), IMAGES)[0]
        for dtype in (jnp.float32, jnp.bfloat16)
    )
    assert 1e-4 < np.abs(exact - rounded).max() < 0.1


@pytest.mark.slow
def test_every_parameter_of_googlenet_gets_a_gradient():
    _, gradient = step(models.googlenet(DIGITS, 10, rngs=nnx.Rngs(0)), IMAGES)
    assert all(0 < np.abs(np.asarray(g)).max() < np.inf for g in jax.tree.leaves(gradient))


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("cnn4", (30,), {}, "Use the model mlp"),
        ("cnn8", (4, 4, 1), {}, "at least 8×8"),
        ("resnet18", CIFAR, {"stem": "small"}, "cifar"),
        ("googlenet", CIFAR, {"stem": "small"}, "cifar"),
        ("mlp", (30,), {"widths": 256}, r"such as \(256,\)"),
    ],
)
def test_bad_arguments_name_the_remedy(name, shape, options, message):
    with pytest.raises(UserError, match=message):
        outline(name, shape, 10, **options)


def test_fast_cnn_can_average_an_image_with_its_reflection():
    model = models.fast_cnn(DIGITS, 10, widths=(4,), mirror=True, rngs=nnx.Rngs(0))
    model.eval()
    logits = nnx.jit(lambda model, x: model(x))(model, np.vstack([IMAGES, IMAGES[:, :, ::-1]]))
    np.testing.assert_allclose(logits[:8], logits[8:], atol=1e-6)
    assert np.ptp(logits, axis=0).min() > 1e-3
