"""What a saved model keeps, and how paths go on from later, shorter, split and ragged histories."""

import copy
import logging
import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.market.market import Split
from tests.conftest import MODELS, each, fitted, market_of, small_market

MODEL = "comets-sv"
A, B, C, D = small_market().symbols
END = len(small_market())


def reloaded(model, tmp_path, **options):
    model.save(tmp_path / "a.model", overwrite=True, **options)
    return js.load(tmp_path / "a.model")


@cache
def with_sequel(name="comets-sv", wildness=4.0, days=8):
    """The training data, and then more days that are so many times as wild."""
    known = market_of(name)
    more = js.simulated_market(4, days=20 + days, bars_per_day=130, seed=1)[END - 1 :].select(known.symbols)
    prices = known.prices.iloc[-1] * (more.prices / more.prices.iloc[0]) ** wildness
    volumes = None if known.volumes is None else (more.volumes * known.volumes.mean() / more.volumes.mean()).round()
    return known.joined(replace(more, prices=prices, volumes=volumes)[1:])


def size(paths):
    return np.abs(paths.returns).mean()


@pytest.mark.parametrize("name", each(["comets-sv", "difftime", "difftime-guided", "gbm"], ["comets-sv", "gbm"]))
def test_a_saved_model_holds_its_last_bar_and_no_other(name, tmp_path, caplog):
    loaded = reloaded(fitted(name), tmp_path)
    assert not caplog.records
    pd.testing.assert_frame_equal(loaded.history.prices, small_market().prices[-1:])
    earlier = np.concatenate([x.to_numpy()[:-1].ravel() for x in (small_market().prices, small_market().volumes[:-1])])
    for key, array in np.load(tmp_path / "a.model").items():
        assert key in ("header", "volumes") or not np.isin(array[array > 30], earlier).any(), key
    with pytest.raises(js.DataError, match=r"history=.*history=True"):
        loaded.sample(1, steps=5, origins=small_market().times[[-100]])


def test_history_true_keeps_the_bars_for_origins(tmp_path):
    model, options = fitted("comets-sv"), {"steps": 20, "origins": small_market().times[[-100]]}
    kept = reloaded(model, tmp_path, history=True)
    np.testing.assert_array_equal(kept.sample(2, **options).prices, model.sample(2, **options).prices)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("garch", "every residual"),
        ("bootstrap", "every training bar"),
        pytest.param("comets", "the last 65 bars", marks=pytest.mark.slow),
        pytest.param("style-transfer", "every return", marks=pytest.mark.slow),
        pytest.param("wavelet-gan", "the last 86 bars", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_needs_real_data_says_so_when_saved(name, words, tmp_path, caplog):
    fitted(name).save(tmp_path / "a.model")
    assert "holds real data" in caplog.text and words in caplog.text


@pytest.mark.parametrize("name", each(MODELS))
@pytest.mark.parametrize("bars", [5, 400])
def test_rows_that_follow_the_model_s_end_continue_its_state(name, bars, tmp_path):
    whole, loaded = with_sequel(name)[: END + bars], reloaded(fitted(name), tmp_path)
    want = fitted(name).sample(4, steps=24, history=whole)
    halves = loaded.updated(whole[END : END + bars // 5 * 2]).updated(whole[END + bars // 5 :])
    forms = [model.sample(4, steps=24, history=whole[END:]) for model in (loaded, fitted(name))]
    forms += [loaded.sample(4, steps=24, history=whole[END - 30 :]), reloaded(halves, tmp_path).sample(4, steps=24)]
    for got in forms:
        assert got.times.equals(want.times)
        np.testing.assert_array_equal(got.start_prices, want.start_prices)
        assert np.linalg.norm(got.returns - want.returns) < 0.03 * np.linalg.norm(want.returns)


def test_origins_on_both_sides_of_the_model_s_end(tmp_path):
    loaded, history = reloaded(fitted("comets-sv"), tmp_path), with_sequel()[END - 200 :]
    origins = history.times[[600, 100, 200]]
    together = loaded.sample(2, steps=16, history=history, origins=origins).prices
    alone = [loaded.sample(2, steps=16, history=history.split(origin)[0]).prices for origin in origins]
    np.testing.assert_allclose(together, np.concatenate(alone), rtol=1e-6)


def test_a_short_history_that_tells_another_story_is_believed(tmp_path):
    loaded, real = reloaded(fitted("comets-sv"), tmp_path), small_market()[-300:]
    wilder = replace(real, prices=real.prices.iloc[0] * (real.prices / real.prices.iloc[0]) ** 5)
    assert size(loaded.sample(32, steps=32, history=wilder)) > 2 * size(loaded.sample(32, steps=32, history=real))


@pytest.mark.parametrize("name", each(["comets-sv", "garch", "gbm", "difftime", "wavelet-gan", "style-transfer"]))
@pytest.mark.parametrize("wildness", [0.01, 10.0])
def test_a_few_bars_from_elsewhere_are_shrunk_towards_the_usual_state(name, wildness):
    """Three bars say little about the coming day, however calm or wild."""
    model, history = fitted(name), with_sequel(name, wildness, 20)[-4:]
    ratio = size(model.sample(32, days=1, history=history)) / size(model.sample(32, days=1))
    assert 0.6 < ratio < (3.5 if name in ("garch", "style-transfer") else 1.8)


def test_updated_refuses_older_rows_and_leaves_the_model_as_it_was():
    model = fitted("garch")
    with pytest.raises(js.DataError, match="already goes on to"):
        model.updated(small_market()[:100])
    later = model.updated(
        with_sequel()[END:].prices.stack().rename("close").to_frame().assign(volume=100).reset_index()
    )
    assert later.history.times[-1] == with_sequel().times[-1] and later.training_range == model.training_range
    assert model.history.times[-1] == small_market().times[-1]


def test_undated_rows_are_taken_to_come_next():
    prices = js.simulated_market(2, days=600, bars_per_day=1).prices.to_numpy()
    model = js.fit(js.Market.from_array(prices[:500]), "garch")
    got = model.updated(js.Market.from_array(prices[500:])).sample(2, steps=5)
    want = model.sample(2, steps=5, history=js.Market.from_array(prices))
    np.testing.assert_allclose(got.prices, want.prices, rtol=1e-6)


def in_new_shares(market, ratio):
    ratios = pd.Series({A: ratio}).reindex(market.symbols, fill_value=1)
    return replace(market, prices=market.prices / ratios, volumes=market.volumes * ratios)


@pytest.mark.parametrize("name", ["comets-sv", "garch", "gbm"])
@pytest.mark.parametrize("ratio", [4, 0.1])
@pytest.mark.parametrize("first", [0, END - 10, END, END + 1000], ids=["whole", "overlapping", "adjacent", "later"])
def test_volumes_stay_in_the_new_shares_after_a_split(name, ratio, first, tmp_path):
    """The vendor has adjusted every bar, so the history itself shows no split."""
    model, history = reloaded(fitted(name), tmp_path), with_sequel(wildness=1.0, days=20)[first:]
    want = model.sample(2, days=2, history=history)
    split, doubt = in_new_shares(history, ratio), 0.12 if first > END else 0.02  # Across a gap, the price moves too.
    for got in (model.sample(2, days=2, history=split), reloaded(model.updated(split), tmp_path).sample(2, days=2)):
        np.testing.assert_allclose(got.volumes.sum(1) / want.volumes.sum(1), [[ratio, 1, 1, 1]] * 2, rtol=doubt)
        assert np.linalg.norm(got.returns - want.returns) < 0.03 * np.linalg.norm(want.returns)
        assert not (got.volumes % 1).any()


def test_a_split_that_the_history_lists_counts_however_small():
    model, history = fitted("gbm"), with_sequel(wildness=1.0, days=20)[END + 1000 :]
    listed = replace(in_new_shares(history, 1.25), splits=(Split(history.times[500], A, 1.25, 1.25),))
    got, want = (model.sample(2, steps=50, history=x).volumes.sum(1) for x in (listed, history))
    np.testing.assert_allclose(got / want, [[1.25, 1, 1, 1]] * 2, rtol=0.01)


@pytest.mark.parametrize("recorded", [True, False])
def test_a_split_that_the_training_data_was_restated_for_does_not_count_again(recorded):
    plain = with_sequel(wildness=1.0)
    whole = replace(plain, splits=(Split(plain.times[END + 260], A, 4.0, 4.0),))
    model = js.fit((whole if recorded else plain)[:END], "gbm")
    for first in (0, END):
        got, want = (model.sample(2, steps=50, history=x[first:]).volumes for x in (whole, plain))
        np.testing.assert_array_equal(got, want)


def test_new_rows_in_another_unit_are_no_crash_and_one_such_row_is_refused(tmp_path):
    model, rows = reloaded(fitted("comets-sv"), tmp_path), with_sequel(wildness=1.0)[END : END + 130]
    pence = replace(rows, prices=rows.prices * [100, 1, 1, 1])
    got, want = (model.updated(x).sample(2, steps=50) for x in (pence, rows))
    np.testing.assert_allclose(got.prices, want.prices * [100, 1, 1, 1], rtol=1e-4)
    with pytest.raises(js.DataError, match=f"takes {A} from the model's last price"):
        model.updated(pence[:1])


def test_a_crash_on_the_first_new_bar_is_no_split(tmp_path):
    model, rows = reloaded(fitted("gbm"), tmp_path), with_sequel(wildness=1.0)[END : END + 130]
    crash = replace(rows, prices=rows.prices * [0.5, 1, 1, 1], volumes=rows.volumes * [10, 1, 1, 1])
    got, want = (model.sample(2, steps=50, history=x).volumes for x in (crash, rows))
    np.testing.assert_array_equal(got, want)


@cache
def ragged_market():
    """The first stock is delisted after 300 days of 800, and the second lists after 400."""
    whole = js.simulated_market(4, days=800, bars_per_day=1)
    absent = np.zeros(whole.prices.shape, bool)
    absent[300:, 0] = absent[:400, 1] = True
    return replace(whole, prices=whole.prices.mask(absent), volumes=whole.volumes.mask(absent))


@pytest.mark.parametrize("name", ["garch", "gbm"])
def test_a_delisted_stock_keeps_its_last_price_and_does_not_trade(name, tmp_path, caplog):
    market = ragged_market()
    model = js.fit(market, name)
    loaded, without = reloaded(model, tmp_path), market[-40:].select([B, C, D])
    options = {"days": 10, "rate": 0.1, "scenario": js.Shock(C, -0.1)}
    forms = [x.sample(3, **options) for x in (model, loaded, loaded.updated(without))]
    for paths in [*forms, *(loaded.sample(3, history=history, **options) for history in (market, without))]:
        np.testing.assert_allclose(paths.prices[..., 0], market.prices[A].dropna().iloc[-1], rtol=1e-6)
        assert not paths.volumes[..., 0].any() and paths.volumes[..., 1:].all() and paths.returns[..., 1:].all()
    assert f"flat price and no volume: {A}" in caplog.text
    with pytest.raises(js.JaxsynthError, match="does not move"):
        model.sample(1, days=1, scenario=js.Correlation(A, B, 0.5))


def test_each_origin_has_the_stocks_that_were_listed_then():
    market = ragged_market()
    paths = js.fit(market, "garch").sample(1, steps=10, history=market, origins=market.times[[100, 350, 500]])
    listed = np.array([[1, 0, 1, 1], [0, 0, 1, 1], [0, 1, 1, 1]], bool)
    np.testing.assert_array_equal([paths.returns.any(1), paths.volumes.any(1)], [listed, listed])
    assert np.isfinite(paths.prices).all()


@pytest.mark.parametrize("name", ["gbm", "garch"])
def test_a_thin_stock_keeps_its_mean_volume(name):
    market = small_market()
    traded = market.volumes.where(np.random.default_rng(0).random(market.volumes.shape) < 0.25, 0)
    made = js.fit(replace(market, volumes=traded), name).sample(64, days=2).volumes
    np.testing.assert_allclose(made.mean((0, 1)), traded.mean(), rtol=0.2)


def test_a_peg_is_carried_at_its_level_and_a_calm_walk_is_not(tmp_path):
    rng, prices = np.random.default_rng(0), js.simulated_market(2, days=400, bars_per_day=1).prices
    noise = rng.normal(0, 4e-4, (2, 400))
    table = prices.assign(PEG=1.9558, COIN=1 + noise[0], CALM=np.exp(noise[1].cumsum()))
    model = reloaded(js.fit(table, "garch"), tmp_path)
    paths, broken = (model.sample(50, days=500, rate=0.05, scenario=s) for s in (None, js.Shock("COIN", -0.1)))
    assert broken.returns[:, :, 3].sum(1) == pytest.approx(-0.1)
    np.testing.assert_allclose(broken.returns[..., :3], paths.returns[..., :3], atol=1e-6)
    np.testing.assert_allclose(paths.prices[..., 2:4], np.broadcast_to(table.iloc[-1, 2:4], (50, 500, 2)), rtol=1e-6)
    np.testing.assert_allclose(paths.returns.std((0, 1))[[0, 1, 4]], np.log(table).diff().std().iloc[[0, 1, 4]], 0.1)


@pytest.mark.parametrize(
    ("origin", "last"), [("2024-03-05 09:30", "2024-03-04"), ("2024-03-05", "2024-03-04"), ("2024-03-06", "2024-03-05")]
)
def test_a_daily_bar_is_not_known_until_its_day_is_over(origin, last):
    market = ragged_market().select([C, D])
    paths = js.fit(market, "gbm").sample(1, days=1, history=market, origins=[origin])
    np.testing.assert_array_equal(paths.start_prices[0], market.prices.loc[last])
    assert market.split(origin)[0].times[-1] == pd.Timestamp(last)


def test_longer_bars_are_not_known_until_they_end():
    assert small_market().split("2024-01-10 12:02")[0].times[-1] == pd.Timestamp("2024-01-10 11:57")
    weeks = js.read(
        pd.Series(np.linspace(50, 60, 40), pd.date_range("2024-01-01", periods=40, freq="7D")), splits="none"
    )
    assert weeks.split("2024-03-06")[0].times[-1] == pd.Timestamp("2024-02-26")


def test_origins_within_the_training_period_are_logged_once(caplog):
    model = replace(fitted("gbm"))
    model.sample(1, steps=2, history=with_sequel(), origins=with_sequel().times[[END, END + 5]])
    assert not caplog.records
    for row in (100, 200):
        model.sample(1, steps=2, history=with_sequel(), origins=with_sequel().times[[row]])
    assert [(x.levelno, "in-sample" in x.message) for x in caplog.records] == [(logging.WARNING, True)]


def test_a_model_can_be_pickled_and_copied_after_sampling(model):
    want = model.sample(2, steps=20).prices
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert type(twin) is type(model)
        np.testing.assert_array_equal(twin.sample(2, steps=20).prices, want)


def test_models_of_different_symbols_have_their_own_noise():
    first, second = (js.fit(small_market().select(name), "gbm").sample(20, days=1).returns for name in (A, B))
    assert abs(np.sign(first * second).mean()) < 0.1


def test_a_dropped_symbol_takes_its_possible_split_with_it():
    market = replace(small_market(), excluded=((small_market().times[130], A),))
    assert market.select([B, C]).excluded == () and js.fit(market.select([B, C]), "gbm").symbols == [B, C]
