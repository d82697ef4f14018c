"""The sampler against exact Gaussian results, and DiffTime's constraints and guidance."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsynth as js
from jaxsynth import diffusion
from jaxsynth.models.difftime.attention import attend
from jaxsynth.models.difftime.colour import coloured, fit_colour
from tests.conftest import QUICK, fitted, with_critic, with_params

MODEL = "difftime"
SIGNAL = diffusion.schedule()


def gaussian(x, level):
    """The perfect denoiser of unit Gaussian data."""
    return jnp.sqrt(1 - jnp.asarray(SIGNAL, jnp.float32)[level]) * x


def draws(**options):
    return diffusion.sample(gaussian, jax.random.key(0), (40_000, 1), **options)


@pytest.mark.parametrize(("sampler", "spread"), [("ddpm", 1.0), ("ddpm-posterior", 0.941), ("ddim", 0.970)])
def test_the_spread_of_a_perfect_denoiser(sampler, spread):
    assert SIGNAL[-1] == pytest.approx(3.81e-5, rel=0.01)
    assert draws(sampler=sampler).std() == pytest.approx(spread, abs=0.008)


@pytest.mark.parametrize(
    ("mode", "sampler", "mean"),
    [("noisy", "ddpm", 2.088), ("noisy", "ddim", 5.520), ("denoised", "ddpm", 1.0), ("denoised", "ddim", 0.994)],
)
def test_guidance_tilts_a_gaussian_exactly(mode, sampler, mean):
    plain, options = draws(sampler=sampler), {"guide": lambda x: x.sum(1), "mode": mode, "sampler": sampler}
    assert (draws(**options) - plain).mean() == pytest.approx(mean, abs=0.002)
    assert (draws(**options, weight=-1) - plain).mean() == pytest.approx(-mean, abs=0.002)
    np.testing.assert_allclose(draws(**options, weight=0), plain, atol=1e-4)


def test_fewer_steps_and_a_fixed_entry():
    assert draws(steps=7).std() == pytest.approx(1, abs=0.06)
    x = diffusion.sample(gaussian, jax.random.key(0), (500, 2), fix=lambda x: x.at[:, 0].set(3.0))
    assert (x[:, 0] == 3).all() and x[:, 1].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("tokens", [5, 20])
def test_attention_and_its_gradient_match_jax(tokens):
    inputs = jax.random.normal(jax.random.key(0), (3, 2, 4, tokens, 6))

    def theirs(*parts):
        return jax.nn.dot_product_attention(*(x.transpose(3, 2, 0, 1) for x in parts)).transpose(2, 3, 1, 0)

    got, want = (jax.jit(jax.value_and_grad(lambda x, f=f: jnp.sin(f(*x)).sum()))(inputs) for f in (attend, theirs))
    for ours, reference in zip(got, want, strict=True):
        np.testing.assert_allclose(ours, reference, atol=1e-4)


def test_colour_takes_out_correlation_and_memory():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, 16, 3, 3000)) + 2 * rng.standard_normal((2, 16, 1, 3000))
    x[1] += 2 * rng.standard_normal((3, 3000))
    colour = fit_colour(x, channels := ("returns", "volumes"))
    white = coloured(colour, jnp.asarray(x, jnp.float32), channels, -1)
    np.testing.assert_allclose(np.cov(white.reshape(96, -1)), np.eye(96), atol=0.12)
    np.testing.assert_allclose(coloured(colour, white, channels), x, atol=1e-4)


def test_fixed_points_and_trends_hold_and_move_related_symbols(market):
    model, (a, b) = fitted("difftime"), market.symbols[:2]
    start = market.prices.iloc[-1]
    trend = start[b] * np.linspace(1, 1.01, 24)
    paths = model.windows(40, fixed={a: {0: 1.01 * start[a], 23: 0.97 * start[a]}}, trend={b: trend})
    np.testing.assert_allclose(paths.prices[:, [0, 23], 0], np.tile([1.01, 0.97], (40, 1)) * start[a], rtol=2e-6)
    cubics = np.polyfit(np.linspace(-1, 1, 24), np.log(paths.prices[..., 1] / trend).T, 3)
    assert np.abs(cubics).max() < 1e-5 and paths.prices[:, 10, :2].std(0).min() > 0.01
    assert np.log(paths.prices[:, -1, 2:] / paths.prices[:, 0, 2:]).mean() < -0.002


def test_a_penalty_is_followed(market):
    model, floor = fitted("difftime"), market.prices.iloc[-1, 0]

    def below(path):
        return (jax.nn.relu(1 - path.prices[:, 0] / floor) ** 2).sum()

    free, held = (model.windows(200, penalty=below, strength=strength, sampling_steps=50) for strength in (0, 1e6))
    assert (free.prices[..., 0].min(1) > 0.999 * floor).mean() < 0.6
    assert (held.prices[..., 0].min(1) > 0.999 * floor).mean() > 0.9


@cache
def sequences():
    rng = np.random.default_rng(0)
    values = 5 + rng.standard_normal((300, 1, 1)) + 0.1 * rng.standard_normal((300, 6, 2))
    return js.Market.from_values(values)


@pytest.mark.slow
def test_unconditional_windows_of_plain_values():
    options = {**QUICK["difftime"], "window": 6, "patch": 2, "sampling_steps": 50, "whiten": True}
    model = js.fit(sequences(), "difftime", conditional=False, progress=False, **options)
    made = model.sample(400, steps=6).prices
    assert made.shape == (400, 6, 2) and made.mean() == pytest.approx(5, abs=0.25)
    assert made.mean((1, 2)).std() == pytest.approx(1, abs=0.2) and made.std((1, 2)).mean() < 0.2


def test_the_published_preset(market):
    method = js.models.DiffTime
    layout = js.models.Layout.of(market)
    published = method(
        layout, preset="published", **method.defaults(layout, 1000, {"preset": "published", "window": 6})
    )
    x = jnp.ones((2, 6, 4, 1))
    params = jax.eval_shape(published.denoiser.init, jax.random.key(0), x, jnp.zeros(1, int))["params"]
    # CSDI's denoiser, whose settings these are, has about 415,000 weights.
    assert sum(leaf.size for leaf in jax.tree.leaves(params)) == pytest.approx(415_000, rel=0.02)


def mean_correlation(model):
    returns = model.sample(200, steps=25).returns[:, 1:]
    return np.corrcoef(returns.reshape(-1, 4).T)[np.triu_indices(4, 1)].mean()


def reweighted(guided, weight, levels):
    return with_params(guided, levels=levels, guide=guided.weights.params.guide._replace(weight=jnp.float32(weight)))


@pytest.mark.slow
def test_guidance_restores_correlation_and_a_negative_weight_reverses_it(market):
    plain = fitted("difftime")
    params = plain.weights.params
    blind = with_params(plain, colour=params.colour._replace(spread=params.colour.spread.at[0].set(1.3)))
    guided, real = blind.guided(fitted("comets-sv"), train=market), mean_correlation(plain)
    assert real > 0.2 and abs(mean_correlation(blind)) < 0.08
    assert mean_correlation(guided) > real / 2 and guided.guidance.weight in guided.guidance.tried.index
    assert mean_correlation(reweighted(guided, -0.3, params.levels)) < mean_correlation(blind) - 0.03
    unweighted = reweighted(guided, 0, params.levels).sample(3, days=1)
    np.testing.assert_allclose(unweighted.prices, blind.sample(3, days=1).prices, rtol=1e-4)


@pytest.mark.slow
def test_the_published_critic_guides_in_the_noisy_form(market, tmp_path):
    plain = fitted("difftime")
    plain.guided(with_critic("comets"), train=market, weight=0.2, mode="noisy", tune=False).save(
        tmp_path / "guided.model"
    )
    guided = js.load(tmp_path / "guided.model")
    assert guided.guidance.weight == 0.2 and guided.method.mode == "noisy"
    got, unguided = (model.sample(4, steps=60).returns[:, 1:].ravel() for model in (guided, plain))
    assert 0.5 < np.corrcoef(got, unguided)[0, 1] < 0.9999


@pytest.mark.slow
def test_the_critic_judges_alike_from_a_carry_and_from_a_past(market):
    from benchmarks.setup import features

    for name, bars in (("comets-sv", 32), ("comets", 24)):
        gan = with_critic(name)
        method, params, end = gan.method, gan.weights.params, 2080
        real = features(gan, market)
        carry = method.for_paths(method.starts(params, real, np.array([end])), np.zeros(1, int))
        past, future = (
            jax.tree.map(lambda x, s=s: x[None, s], real)
            for s in (np.s_[max(end - method.context, 0) : end], np.s_[end : end + bars])
        )
        future = future._replace(series=jax.tree.map(jnp.nan_to_num, future.series))
        want = jax.jit(method.critic)(
            params, past.series, future.series, jnp.concatenate([past.slots, future.slots], 1)
        )
        got = jax.jit(method.judge)(params, carry, future.series.paths_last(), future.slots.T)[1]
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, data: fitted("gbm").guided(m, train=data), "Only an unguided difftime"),
        (lambda m, data: m.guided(fitted("gbm"), train=data), "comets-sv or comets"),
        (lambda m, data: m.guided(fitted("comets"), train=data), "without its critic"),
        (
            lambda m, data: replace(m, method=replace(m.method, window=12)).guided(fitted("comets-sv"), train=data),
            "window=16",
        ),
        (lambda m, data: m.guided(fitted("comets-sv"), train=data, weight=np.nan), "weight must be"),
        (lambda m, data: m.guided(fitted("comets-sv"), train=data, mode="loud"), "mode must be one of"),
        (lambda m, data: fitted("gbm").windows(1), "need a difftime"),
        (lambda m, data: m.windows(1, fixed={"KO": {0: 1.0}}), "names KO"),
        (lambda m, data: m.windows(1, fixed={m.symbols[0]: {24: 1.0}}), "from 0 to 23"),
        (lambda m, data: m.windows(1, fixed={m.symbols[0]: {23: 1.0, -1: 2.0}}), "contradict"),
        (lambda m, data: m.windows(1, trend={m.symbols[0]: [1.0]}), "24 positive prices"),
        (lambda m, data: m.windows(1, penalty=lambda path: path.prices), "one number"),
        (lambda m, data: js.fit(data, "difftime", sampler="euler"), "sampler must be one of"),
        (lambda m, data: js.fit(data, "difftime-guided"), "is not fitted"),
    ],
)
def test_bad_calls_are_refused(call, message, market):
    with pytest.raises(js.JaxsynthError, match=message):
        call(fitted("difftime"), market)
