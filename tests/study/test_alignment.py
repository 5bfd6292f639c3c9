import numpy as np
import pandas as pd
import pytest
from forecasts import align_to_bars, make_bars_from_prices, make_predictions

from tsablate.errors import DataError

BARS = make_bars_from_prices([1, 2, 3, 2])
VALID = make_predictions(BARS, a=[0.6, 0.6, 0.4, 0.5], b=[0.1, 0.2, 0.3, 0.4])
VALID.index += 2  # as lines of a file with a header


def with_cell(line, column, value):
    frame = VALID.astype({column: object})
    frame.loc[line, column] = value
    return frame


def test_labels_come_from_the_bars_and_the_last_bar_has_none():
    frame = align_to_bars(BARS, VALID.drop(columns="seed"), threshold=0.4)
    assert frame["label"].tolist() == [1, 1, 0] * 2
    assert frame[["seed", "fold", "threshold"]].drop_duplicates().values.tolist() == [[0, 0, 0.4]]
    assert align_to_bars(BARS, VALID, horizon=2, ties="down")["label"].tolist() == [1, 0] * 2


def test_folds_and_thresholds_are_preserved():
    frame = align_to_bars(BARS, VALID.assign(fold=3, threshold=0.25))
    assert frame[["fold", "threshold"]].drop_duplicates().values.tolist() == [[3, 0.25]]


def test_unlabelled_row_may_be_missing_from_one_version():
    pd.testing.assert_frame_equal(
        align_to_bars(BARS, VALID.drop(index=9)), align_to_bars(BARS, VALID)
    )


@pytest.mark.parametrize(
    "times",
    [
        VALID["time"].dt.tz_localize(None),
        VALID["time"].dt.tz_convert("America/New_York"),
        VALID["time"].dt.tz_convert("Asia/Seoul").astype(str),
        VALID["time"].dt.strftime("%Y-%m-%d"),
    ],
)
def test_equal_instants_match_in_any_format(times):
    pd.testing.assert_frame_equal(
        align_to_bars(BARS, VALID.assign(time=times)), align_to_bars(BARS, VALID)
    )


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (with_cell(4, "time", "2021-01-01"), "row 4 .*2021-01-01.*not the time of a bar"),
        (with_cell(4, "time", "01/03/2020"), "row 4 .*01/03/2020.*not a time"),
        (with_cell(4, "time", "3000-01-01"), "row 4 .*not the time of a bar"),
        (with_cell(4, "time", None), "row 4 .*empty"),
        (with_cell(4, "time", BARS.index[0]), "rows 2, 4 .*version a, seed 0 at 2020-01-01"),
        (with_cell(7, "p", 55), "row 7 .*55.*from 0 to 1"),
        (with_cell(7, "p", np.nan), "row 7 .*empty"),
        (with_cell(7, "p", "high"), "row 7 .*high"),
        (with_cell(3, "seed", 0.5), "row 3 .*seed"),
        (with_cell(3, "version", None), "row 3 .*version"),
        (VALID.assign(p=2), "rows 2, 3, 4, 5, 6 and 3 more"),
        (VALID.assign(threshold=np.nan), "threshold"),
        (VALID.assign(label=1), "rows 4, 8 .*disagrees with the bars"),
        (VALID.drop(index=7), "version b, seed 0 is missing 1 of 3 times.*2020-01-02.*row 3"),
        (VALID.drop(columns="p"), "no column p"),
        (VALID.iloc[:0], "no rows"),
        (VALID.loc[[5, 9]], "no prediction has a label yet"),
    ],
)
def test_invalid_rows_are_named(predictions, message):
    with pytest.raises(DataError, match=message):
        align_to_bars(BARS, predictions)


TIED_BARS = make_bars_from_prices([1, 2, 2, 1, 1])
TIED_PREDICTIONS = make_predictions(TIED_BARS, a=[0.6] * 5)


def test_tie_keeps_its_row_and_the_last_bar_does_not():
    np.testing.assert_array_equal(
        align_to_bars(TIED_BARS, TIED_PREDICTIONS)["label"], [1, np.nan, 0, np.nan]
    )
    assert align_to_bars(TIED_BARS, TIED_PREDICTIONS, ties="down")["label"].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize("ties", ["exclude", "down"])
@pytest.mark.parametrize("tie_label", [0, 1, 0.5, np.nan])
def test_label_column_is_validated_except_on_ties(ties, tie_label):
    labelled = TIED_PREDICTIONS.assign(label=[1, tie_label, 0, tie_label, 0])
    assert len(align_to_bars(TIED_BARS, labelled, ties=ties)) == 4
    with pytest.raises(DataError, match=r"row 2 .*disagrees"):
        align_to_bars(TIED_BARS, labelled.assign(label=[1, tie_label, 1, tie_label, 0]), ties=ties)


def test_version_cannot_omit_a_tie():
    predictions = make_predictions(TIED_BARS, a=[0.6] * 5, b=[0.4] * 5)
    with pytest.raises(DataError, match="version b, seed 0 is missing 1 of 4"):
        align_to_bars(TIED_BARS, predictions.drop(index=6))


def test_predictions_only_on_ties_are_rejected():
    with pytest.raises(DataError, match=r"label\.ties=down"):
        align_to_bars(TIED_BARS, TIED_PREDICTIONS.loc[[1, 3]])
