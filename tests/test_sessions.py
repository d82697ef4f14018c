"""Sessions are learned from timestamps, and future timestamps follow them."""

import numpy as np
import pandas as pd
import pytest

import jaxsynth as js
from jaxsynth.io.read.hours import learn_session
from jaxsynth.market.bars import on_grid
from tests.tables import between, kinds, walk


def new_york():
    return between("2024-01-29", "2024-04-19", [("09:30", "15:55")])


def currencies():
    times = pd.date_range("2024-01-07 17:00", "2024-03-01 16:00", freq="h", unit="us")
    return times[(times + pd.Timedelta(hours=7)).day_of_week < 5]


SESSIONS = {
    "exchange": (new_york, 78, 1),
    "exchange, zoned": (lambda: new_york().tz_localize("America/New_York"), 78, 1),
    "exchange, in UTC": (lambda: new_york().tz_localize("America/New_York").tz_convert("UTC"), 78, 1),
    "exchange, in naive UTC": (lambda: new_york().tz_localize("America/New_York").tz_convert(None), 78, 1),
    "lunch break": (lambda: between("2024-01-01", "2024-03-01", [("09:00", "11:25"), ("12:30", "14:55")]), 60, 1),
    "hours": (lambda: between("2024-01-01", "2024-03-01", [("09:30", "15:30")], "h"), 7, 1),
    "futures": (lambda: between("2024-01-01", "2024-03-01", [("00:00", "22:00")], "h") - pd.Timedelta(hours=6), 23, 1),
    "currencies": (currencies, 24, 0.2),
    "always": (lambda: pd.date_range("2024-01-01", periods=960, freq="h", unit="us"), 24, 0),
    "always, zoned": (lambda: pd.date_range("2024-03-01", periods=960, freq="h", tz="Europe/Berlin", unit="us"), 24, 0),
    "weekdays": (lambda: pd.bdate_range("2024-01-01", periods=100).as_unit("us"), 1, 0),
    "every day": (lambda: pd.date_range("2024-01-01", periods=100, unit="us"), 1, 0),
    "weeks": (lambda: pd.date_range("2024-01-05", periods=100, freq="7D", unit="us"), 1, 0),
}


@pytest.mark.parametrize("name", SESSIONS)
def test_the_past_predicts_the_times_that_follow(name):
    make, bars, opens_a_day = SESSIONS[name]
    times = make()
    known, ahead = times[: -5 * bars - 3], times[-5 * bars - 3 :]
    kept = np.random.default_rng(0).random(len(known)) > 0.05
    session = learn_session(known[kept])
    timelines = session.following(known[-1:], len(ahead))
    assert session.bars_per_day == bars
    assert list(timelines[0]) == list(ahead)
    assert timelines.grid(np.arange(len(ahead)), np.array([0])).opens[3:].sum() == 5 * opens_a_day


@pytest.mark.parametrize("name", SESSIONS)
def test_each_of_many_origins_gets_the_bars_that_really_followed_it(name):
    times = SESSIONS[name][0]()
    session, steps = learn_session(times), len(times) // 7
    rows = np.random.default_rng(0).integers(len(times) - steps, size=20)
    timelines, (real, places) = (
        session.following(times[rows], steps),
        on_grid(js.Market(pd.DataFrame(index=times), None, session)),
    )
    grid = timelines.grid(np.arange(steps), np.arange(len(rows)))
    for origin, row in enumerate(rows):
        after = slice(row + 1, row + 1 + steps)
        assert list(timelines[origin]) == list(times[after])
        np.testing.assert_array_equal(np.stack(grid)[..., origin], np.stack(real)[:, places[after]])


def test_a_calendar_skips_holidays():
    times = between("2024-03-04", "2024-03-28", [("09:30", "15:55")])
    plain, named = (learn_session(times, calendar).following(times[-1:], 1)[0][0] for calendar in (None, "XNYS"))
    assert plain == pd.Timestamp("2024-03-29 09:30") and named == pd.Timestamp("2024-04-01 09:30")
    with pytest.raises(js.DataError, match="Unknown calendar"):
        learn_session(times, "nowhere")


def test_a_few_prints_outside_hours_are_not_the_session():
    regular = new_york()
    times = regular.union(regular[::780] - pd.Timedelta(hours=2)).union([pd.Timestamp("2024-02-03 10:00")])
    market = js.Market.from_array(100 + np.random.default_rng(0).random(len(times)), times=times)
    assert market.times.equals(regular)
    assert [(r.kind, r.number) for r in market.repairs] == [("irregular rows", len(times) - len(regular))]


@pytest.mark.parametrize(
    ("stamps", "step", "kept"),
    [
        ([("09:35", "16:00")], "5min", ("09:35", "16:00")),
        ([("04:01", "20:00")], "1min", ("09:31", "16:00")),
        ([("10:00", "16:00")], "30min", ("10:00", "16:00")),
        ([("09:30", "11:30"), ("13:01", "16:00")], "1min", ("09:30", "16:00")),
        ([("04:00", "19:59")], "1min", ("09:30", "15:59")),
        ([("09:30", "16:00")], "1min", ("09:30", "15:59")),
    ],
)
def test_chosen_hours_keep_the_closing_bar_of_bars_stamped_at_their_ends(stamps, step, kept):
    times = between("2024-01-01", "2024-01-04", stamps, step)
    assert list(js.read(walk(times), hours="09:30-16:00").times) == list(times[times.indexer_between_time(*kept)])


@pytest.mark.parametrize(("old_days", "new_days"), [(10, 2), (100, 3), (100, 40)])
@pytest.mark.parametrize("hours", [("09:00", "15:25"), ("09:00", "17:55"), ("08:00", "14:55")])
def test_a_day_that_was_made_longer_keeps_its_bars(hours, old_days, new_days):
    days = pd.bdate_range("2024-01-01", periods=old_days + new_days + 1)
    old = between(days[0], days[old_days - 1], [("09:00", "14:55")])
    times = old.append(between(days[old_days], days[-1], [hours]))[:-40]
    got = js.read(walk(times))
    assert list(got.times) == list(times) and list(kinds(got)) == ["missing bars"]
    assert f"{hours[0]} to {hours[1]}" in str(got.session)


@pytest.mark.parametrize("share", [0.03, 0.3])
def test_thin_extended_hours_are_not_a_longer_day(share):
    extended = between("2024-01-29", "2024-04-19", [("04:00", "09:00"), ("16:30", "19:55")])
    times = new_york().union(extended[np.random.default_rng(0).random(len(extended)) < share])
    assert learn_session(times).bars_per_day == 78


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("thin_weeks", [1, 3])
def test_thin_trading_before_a_change_of_the_clocks(thin_weeks, seed):
    change = pd.Timestamp("2023-11-06")
    first, last = change - pd.Timedelta(weeks=thin_weeks), change + pd.Timedelta(days=18)
    local = between(first, last, [("00:00", "22:00")], "h") - pd.Timedelta(hours=7)
    local = local[(local > change - pd.Timedelta(days=1)) | (np.random.default_rng(seed).random(len(local)) < 0.6)]
    got = js.read(walk(local.tz_localize("America/Chicago").tz_convert("UTC")))
    assert len(got) == len(local) and got.session.bars_per_day == 23
