import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mwrjax import runtime
from mwrjax.models.attention import SelfAttention, sparse_count
from mwrjax.models.ms_informer import Distil, InformerLayer, MSInformer, MultiScaleConv


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def normal(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape))


def random_params(module, x):
    shapes = jax.eval_shape(module.init, jax.random.key(0), x)
    rng = np.random.default_rng(1)
    return jax.tree.map(lambda leaf: jnp.asarray(0.3 * rng.normal(size=leaf.shape)), shapes)


@pytest.mark.parametrize("mode", ["shared", "per_query"])
def test_layer_equals_the_official_informer(shared, mode):
    ref = dict(np.load(shared / "reference/informer_layer.npz"))
    params = {
        "attention": {f"{a}_{b}": ref[f"{a}_{b}"] for a in ("query", "key", "value", "out") for b in ("kernel", "bias")}
    }
    params |= {name: {"kernel": ref[f"{name}_kernel"], "bias": ref[f"{name}_bias"]} for name in ("ffn1", "ffn2")}
    params |= {name: {"scale": ref[f"{name}_scale"], "bias": ref[f"{name}_bias"]} for name in ("norm1", "norm2")}
    sample = jnp.asarray(ref[f"{mode}_sample"])

    def outputs(params, x):
        def layer(params, x):
            return jax.vmap(lambda row: InformerLayer(feed_forward=40).apply({"params": params}, row, sample))(x)

        y, pull = jax.vjp(layer, params, x)
        attention = jax.vmap(lambda row: SelfAttention().apply({"params": params["attention"]}, row, sample))(x) - x
        grads, grad_x = pull(jnp.asarray(ref["cotangent"]))
        kernels = {f"grad_{name}_kernel": grads["attention"][f"{name}_kernel"] for name in ("query", "key", "value")}
        return {"layer": y, "attention": attention, "grad_x": grad_x} | kernels

    for name, value in runtime.jit(outputs)(params, ref["x"]).items():
        np.testing.assert_allclose(value, ref[f"{mode}_{name}"], rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("key_sample", ["shared", "per_query", "exact"])
def test_with_every_query_active_it_is_full_attention(key_sample):
    x, sparse = normal(40, 16), SelfAttention(key_sample=key_sample, factor=100)
    params = random_params(sparse, x)
    weights = jax.tree.map(np.asarray, params["params"])
    q, k, v = (
        (x @ weights[f"{n}_kernel"] + weights[f"{n}_bias"][None]).reshape(1, 40, 4, 4)
        for n in ("query", "key", "value")
    )
    scores = np.exp(np.einsum("bqhd,bkhd->hqk", q, k) / 2)
    context = np.einsum("hqk,bkhd->qhd", scores / scores.sum(2, keepdims=True), v).reshape(40, 16)
    expected = np.asarray(x) + context @ weights["out_kernel"] + weights["out_bias"]
    for module in (sparse, SelfAttention(sparse=False)):
        np.testing.assert_allclose(runtime.jit(module.apply)(params, x), expected, atol=1e-9)


def test_the_key_sample_is_fixed_in_evaluation_and_fresh_in_training():
    x, module = normal(200, 16), SelfAttention()
    params = random_params(module, x)
    trained = runtime.jit(lambda key: module.apply(params, x, rngs={"shared": key}))
    assert not np.allclose(trained(jax.random.key(0)), trained(jax.random.key(1)))
    assert "random" not in str(jax.make_jaxpr(module.apply)(params, x))
    assert sparse_count(1024, 5) == 35


@pytest.mark.skipif(not runtime.on_cpu(), reason="the counts are the CPU compiler's")
def test_attention_cost_grows_no_faster_than_l_log_l():
    def cost(length):
        x, module = jax.ShapeDtypeStruct((length, 64), "float32"), SelfAttention()
        compiled = runtime.jit(module.apply).lower(jax.eval_shape(module.init, jax.random.key(0), x), x).compile()
        return np.array([compiled.cost_analysis()["flops"], compiled.memory_analysis().temp_size_in_bytes])

    assert (cost(16_384) / cost(1024) <= 1.05 * 16 * 50 / 35).all()


def test_the_stem_equals_four_separate_convolutions():
    x, stem = normal(50, 2), MultiScaleConv(16, (1, 3, 3, 5), separable=2, stride=1)
    params = random_params(stem, x)
    weights, signal = jax.tree.map(np.asarray, params["params"]), np.asarray(x)

    def filtered(kernel):
        return np.stack([np.correlate(signal[:, channel], kernel[:, channel], "same") for channel in range(2)], axis=1)

    plain = [np.stack([filtered(weights[f"kernel_{b}"][..., f]).sum(1) for f in range(4)], axis=1) for b in (0, 1)]
    separable = [filtered(weights[f"depthwise_{b}"]) @ weights[f"pointwise_{b}"] for b in (2, 3)]
    expected = np.maximum(np.concatenate(plain + separable, axis=1) + weights["bias"], 0)
    np.testing.assert_allclose(runtime.jit(stem.apply)(params, x), expected, atol=1e-12)


@pytest.mark.parametrize("length", [9, 64])
def test_distilling_halves_the_tokens(length):
    assert jax.eval_shape(Distil().init_with_output, jax.random.key(0), normal(length, 8))[0].shape == (
        -(-length // 2),
        8,
    )
    assert jax.eval_shape(MSInformer(distil=True).init_with_output, jax.random.key(0), normal(length, 3))[0].shape == (
        64,
    )
