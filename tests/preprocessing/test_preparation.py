import factories
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tsablate.config.schema import LabelSettings, SplitSettings
from tsablate.errors import ConfigError, DataError
from tsablate.preprocessing.datasets import PredictionDataset, TrainingDataset
from tsablate.preprocessing.labels import make_labels
from tsablate.preprocessing.preparation import Preprocessor
from tsablate.preprocessing.scaling import Scaler
from tsablate.preprocessing.splits import (
    FoldRows,
    count_required_bars,
    make_fold_boundaries,
    make_fold_rows,
    to_epoch_nanoseconds,
)

HOLDOUT = SplitSettings(validation=0.1, test=0.2)


def make_times(count):
    return pd.date_range("2020-01-01", periods=count, freq="D", tz="UTC")


def prepare_folds(bars, version):
    return Preprocessor({"m": bars}, {"v": version}).prepare_market("m").folds["v"].values()


def make_folds(times, first_row, horizon, split):
    calendar = make_fold_boundaries([to_epoch_nanoseconds(times)], split)
    return [
        make_fold_rows(to_epoch_nanoseconds(times), boundaries, first_row, horizon)
        for boundaries in calendar
    ]


def get_labels(close, open_=None, **options):
    bars = pd.DataFrame({"open": open_ or close, "close": close})
    return make_labels(bars, LabelSettings(**options))


def test_the_last_bar_has_no_label():
    np.testing.assert_equal(get_labels([1, 2, 3]), [1, 1, np.nan])
    np.testing.assert_equal(get_labels([1, 3, 2, 2], horizon=2), [1, 0, np.nan, np.nan])


def test_next_open_label_starts_at_the_next_open():
    np.testing.assert_equal(get_labels([1, 2], open_=[1, 3], start="next_open"), [0, np.nan])


def test_return_below_min_move_is_not_up():
    np.testing.assert_equal(get_labels([100, 100.5, 102, 102], min_move=0.01), [0, 1, 0, np.nan])


def test_scaler_uses_training_statistics_and_clips():
    scaler = Scaler.fit(np.array([[0.0], [2.0]]))
    assert scaler.mean == [1]
    assert scaler.transform(np.array([[0.0], [1000.0]])).tolist() == [[-1], [5]]


def test_prepared_windows_end_at_their_row_and_are_scaled_on_training_rows():
    bars = factories.make_bars()
    (fold,) = prepare_folds(bars, factories.make_version_settings())
    samples = TrainingDataset({"m": fold}).load()
    test = PredictionDataset({"m": fold}).load()
    assert samples.get_windows(samples.train).shape == (len(samples.train), 90, 21)
    assert fold.rows.train[0] == 250 + 89
    returns = np.log(bars["close"]).diff().to_numpy()
    train = returns[fold.rows.train]
    expected = ((returns[911:1001] - train.mean()) / train.std()).clip(-5, 5)
    row = test.rows[1000 - fold.rows.test.start]
    np.testing.assert_allclose(test.table[row - 89 : row + 1, 0], expected, atol=1e-5)


def test_no_label_overlaps_a_boundary():
    assert make_folds(make_times(1000), 10, 3, HOLDOUT) == [
        FoldRows(train=range(10, 697), validation=range(700, 797), test=range(800, 997))
    ]


def test_dates_set_the_boundaries():
    dated = HOLDOUT.model_copy(update={"validation_start": "2021-01-01", "test_start": "2022"})
    assert make_folds(make_times(1000), 0, 1, dated) == [
        FoldRows(range(365), range(366, 730), range(731, 999))
    ]


@pytest.mark.parametrize(("training", "second_start"), [("expanding", 10), ("rolling", 210)])
def test_walk_forward(training, second_start):
    split = SplitSettings(validation=0.1, test=0.4, folds=2, training=training)
    assert make_folds(make_times(1000), 10, 2, split) == [
        FoldRows(range(10, 498), range(500, 598), range(600, 800)),
        FoldRows(range(second_start, 698), range(700, 798), range(800, 998)),
    ]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    first=st.integers(0, 500),
    horizon=st.integers(1, 30),
    folds=st.integers(1, 8),
    test=st.floats(0.05, 0.5),
    extra_bars=st.integers(0, 300),
)
def test_required_bar_count_gives_purged_folds(first, horizon, folds, test, extra_bars):
    split = SplitSettings(validation=0.1, test=test, folds=folds)
    count = count_required_bars(first, horizon, split) + extra_bars
    fold_rows = make_folds(make_times(count), first, horizon, split)
    for fold in fold_rows:
        assert fold.train[-1] + horizon < fold.validation[0]
        assert fold.validation[-1] + horizon < fold.test[0]
    test_rows = [row for fold in fold_rows for row in fold.test]
    assert test_rows == list(range(test_rows[0], count - horizon))


def test_too_few_bars_error_names_the_required_count():
    with pytest.raises(DataError, match=r"too few bars: 400 .* at least 773 bars"):
        prepare_folds(factories.make_bars(400), factories.make_version_settings())


@pytest.mark.parametrize(("date", "message"), [("03/04/2021", "not a date"), ("2030", "outside")])
def test_invalid_date_is_named(date, message):
    with pytest.raises(ConfigError, match=f"split.test_start={date}.*{message}"):
        make_folds(make_times(1000), 0, 1, HOLDOUT.model_copy(update={"test_start": date}))


def test_single_class_labels_are_rejected():
    with pytest.raises(DataError, match="every training label is down"):
        prepare_folds(factories.make_bars(), factories.make_version_settings("label.min_move=0.5"))


def test_late_column_shortens_the_training_of_all_versions():
    bars = factories.make_bars().assign(
        late=lambda bars: bars["volume"].where(bars.index >= bars.index[400])
    )
    versions = {
        "default": factories.make_version_settings(),
        "late": factories.make_version_settings("features.columns=[late]"),
    }
    folds = Preprocessor({"m": bars}, versions).prepare_market("m").folds
    assert [folds[name][0].rows.train[0] for name in versions] == [489, 489]
