import numpy as np
import pytest
from sklearn import metrics

from tsablate.evaluation.metrics.ranking import Ranking
from tsablate.evaluation.metrics.registry import score_probabilities


def make_sample(decimals, rows=400):
    rng = np.random.default_rng(decimals)
    p = rng.random(rows).round(decimals)
    return (rng.random(rows) < 0.1 + 0.5 * p).astype(int), p


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("threshold", [0.5, np.linspace(0.2, 0.8, 400)])
def test_agrees_with_scikit_learn(decimals, threshold):
    label, p = make_sample(decimals)
    y_pred = p > threshold
    scores = score_probabilities(label, p, threshold)
    for name, expected in {
        "accuracy": metrics.accuracy_score(label, y_pred),
        "balanced_accuracy": metrics.balanced_accuracy_score(label, y_pred),
        "recall_up": metrics.recall_score(label, y_pred),
        "recall_down": metrics.recall_score(label, y_pred, pos_label=0),
        "auc": metrics.roc_auc_score(label, p),
        "pr_auc": metrics.average_precision_score(label, p),
        "log_loss": metrics.log_loss(label, p),
        "brier": metrics.brier_score_loss(label, p),
        "share_up": y_pred.mean(),
    }.items():
        assert scores[name] == pytest.approx(expected), name


@pytest.mark.parametrize("decimals", [1, 9])
def test_precision_influences_are_the_derivatives_by_sample_weight(decimals):
    label, p = make_sample(decimals, rows=25)
    unweighted = metrics.average_precision_score(label, p)
    perturbed = [
        metrics.average_precision_score(label, p, sample_weight=1 + 1e-6 * row)
        for row in np.eye(25)
    ]
    expected = (np.array(perturbed) - unweighted) / 1e-6
    assert Ranking(label == 1, p).compute_precision_influences() == pytest.approx(
        expected, abs=1e-6
    )


def test_probability_at_the_threshold_predicts_down():
    assert score_probabilities([0, 1], [0.5, 0.5])["share_up"] == 0


def test_scores_that_need_an_absent_class_are_undefined():
    scores = score_probabilities([0, 0], [0.2, 0.7])
    assert (scores["accuracy"], scores["recall_down"]) == (0.5, 0.5)
    assert np.isnan(
        [scores["recall_up"], scores["balanced_accuracy"], scores["auc"], scores["pr_auc"]]
    ).all()


def test_nearly_constant_probabilities_are_flagged():
    assert score_probabilities([0, 1], [0.519, 0.521])["nearly_constant"]
    assert not score_probabilities([0, 1], [0.48, 0.52])["nearly_constant"]


@pytest.mark.parametrize(
    ("label", "p"), [([], []), ([1], [0.5, 0.5]), ([np.nan], [0.5]), ([1], [np.nan]), ([1], [1.5])]
)
def test_invalid_inputs_are_rejected(label, p):
    with pytest.raises(ValueError, match="label"):
        score_probabilities(label, p)
