"""The rule-based baselines that a forecaster is compared with."""

from dataclasses import dataclass

import numpy as np

from tsablate.arrays import Float32Array, FloatArray, IntArray


@dataclass(frozen=True)
class BaselineForecast:
    """A baseline's predictions. It predicts up where ``p`` exceeds ``threshold``."""

    kind: str
    p: FloatArray  # P(up) for each test row
    threshold: float = 0.5


def compute_rule_baselines(
    close: FloatArray, labels: Float32Array, train: IntArray, test: IntArray
) -> list[BaselineForecast]:
    """Predict the test rows with the majority, reversal and buy-and-hold rules.

    A rule's probability is its accuracy on the training rows, so its log loss is comparable.

    Parameters
    ----------
    close
        The closing price of each bar.
    labels
        The label of each bar: 1 for up, 0 for down, and NaN for a tie, which is ignored.
    train, test
        The indices of the training and test rows.

    Returns
    -------
    list of BaselineForecast
        The majority rule is omitted if there are no labelled training rows.
    """
    train = train[~np.isnan(labels[train])]
    is_decline = np.diff(close, prepend=close[0]) < 0
    baselines = []
    if len(train):
        p_up = np.full(len(test), labels[train].mean(dtype=np.float64))
        train_accuracy = np.clip(np.mean(is_decline[train] == labels[train]), 0.501, 0.999)
        baselines.append(BaselineForecast("majority", p_up))
    else:
        p_up = np.full(len(test), 0.5)
        train_accuracy = 0.501
    return [
        *baselines,
        BaselineForecast(
            "reversal", np.where(is_decline[test], train_accuracy, 1 - train_accuracy)
        ),
        BaselineForecast("buy_and_hold", p_up.clip(0.001), threshold=0.0),
    ]
