from dataclasses import replace

import numpy as np
import pytest
from forecasts import (
    align_to_bars,
    make_evaluation,
    make_random_bars,
    make_runs,
    simulate_probabilities,
)
from scipy.stats import rankdata
from sklearn.metrics import average_precision_score, roc_auc_score

from tsablate.evaluation.metrics.registry import METRICS, score_probabilities
from tsablate.evaluation.metrics.replicates import VersionReplicates

BARS = make_random_bars(1201)
EVALUATION = make_evaluation(
    BARS, align_to_bars(BARS, make_runs(BARS, "a", simulate_probabilities(BARS, 0.6, seeds=1)))
)
RUNS = EVALUATION.versions["a"]["m"]
REPLICATES = VersionReplicates({"m": RUNS}, 1)
DELETE_BLOCK_MASKS = [np.arange(1200) // 100 != block for block in range(-1, 12)]


@pytest.mark.parametrize(
    "metric", ["accuracy", "balanced_accuracy", "recall_up", "recall_down", "log_loss", "pr_auc"]
)
def test_block_replicates_equal_the_scores_of_the_remaining_bars(metric):
    expected = [
        score_probabilities(RUNS.y_true[mask], RUNS.p[0, mask])[metric]
        for mask in DELETE_BLOCK_MASKS
    ]
    tolerance = 0.15 * np.std(expected) if metric == "pr_auc" else 1e-12
    assert REPLICATES[METRICS[metric]].values[0, 0, :13] == pytest.approx(expected, abs=tolerance)


def test_block_replicates_equal_the_metrics_of_the_remaining_returns():
    returns = EVALUATION.compute_equity("a")[0].pct_change().dropna()
    subsamples = [returns[mask] for mask in DELETE_BLOCK_MASKS]
    sharpes = [subsample.mean() / subsample.std() * np.sqrt(8766) for subsample in subsamples]
    assert REPLICATES[METRICS["sharpe"]].values[0, 0, :13] == pytest.approx(sharpes)
    log_wealths = [1200 * np.log1p(subsample).mean() for subsample in subsamples]
    assert REPLICATES[METRICS["total_return"]].values[0, 0, :13] == pytest.approx(log_wealths)


def test_rows_are_ranked_within_their_fold():
    folds = np.repeat([0, 1], [400, 800])
    shifted = replace(RUNS, folds=folds, p=RUNS.p / 2 + 0.3 * folds)
    quantiles = np.concatenate([(rankdata(p) - 0.5) / len(p) for p in np.split(RUNS.p[0], [400])])
    scores = score_probabilities(RUNS.y_true, shifted.p[0], fold=folds)
    assert scores["auc"] == pytest.approx(roc_auc_score(RUNS.y_true, quantiles))
    assert scores["pr_auc"] == pytest.approx(average_precision_score(RUNS.y_true, quantiles))
    replicates = VersionReplicates({"m": shifted}, 1)[METRICS["pr_auc"]]
    assert replicates.values[0, 0, 0] == pytest.approx(scores["pr_auc"])


def test_auc_is_unbiased_with_many_short_folds():
    y_true = np.random.default_rng(0).random(20_001) < 0.5
    reversal = 0.55 - 0.1 * y_true[:-1]
    auc = score_probabilities(y_true[1:], reversal, fold=np.arange(20_000) // 4)["auc"]
    assert auc == pytest.approx(0.5, abs=0.01)
