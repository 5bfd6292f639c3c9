from itertools import product

import pytest
from forecasts import (
    align_to_bars,
    compare_to_table,
    make_evaluation,
    make_predictions,
    make_random_bars,
    simulate_probabilities,
)

from tsablate.config.schema import Factor
from tsablate.evaluation.comparisons import InferenceConfig, evaluate_contrasts
from tsablate.evaluation.factorial import build_factorial_contrasts
from tsablate.evaluation.results import from_comparison_table, to_comparison_table, to_market_table

BARS = make_random_bars(1201)
SMOTE = Factor(name="smote", levels=("off", "on"))
SCHEDULE = Factor(name="schedule", levels=("constant", "cosine"))
SIZE = Factor(name="size", levels=("s", "m", "l"))


def evaluate_design(factors, get_accuracy, cells=None):
    """Return the evaluation and its accuracy effects. Equal accuracies give equal runs."""
    cells = {
        "_".join(cell): cell for cell in cells or product(*(factor.levels for factor in factors))
    }
    runs = {
        name: simulate_probabilities(BARS, get_accuracy(*cell), seeds=5)
        for name, cell in cells.items()
    }
    evaluation = make_evaluation(BARS, align_to_bars(BARS, make_predictions(BARS, **runs)))
    contrasts = build_factorial_contrasts(factors, cells)
    comparisons = evaluate_contrasts(evaluation, contrasts, InferenceConfig())
    effects = to_comparison_table(comparisons)
    assert repr(from_comparison_table(effects, to_market_table(comparisons))) == repr(comparisons)
    return evaluation, effects[effects["primary"]].set_index("effect")


def test_full_factorial_effects_are_differences_of_cell_means():
    def get_accuracy(smote, schedule, size):
        return 0.5 + 0.2 * (smote == "on" and size == "l") + 0.05 * (schedule == "cosine")

    evaluation, effects = evaluate_design([SMOTE, SCHEDULE, SIZE], get_accuracy)
    means = evaluation.metrics.groupby("version", sort=False)["accuracy"].mean()
    grid = means.to_numpy().reshape(2, 2, 3)
    smote, schedule = grid[1] - grid[0], grid[:, 1] - grid[:, 0]
    assert effects["difference"].to_dict() == pytest.approx(
        {
            "smote: on vs off": smote.mean(),
            "schedule: cosine vs constant": schedule.mean(),
            "size: m vs s": (grid[..., 1] - grid[..., 0]).mean(),
            "size: l vs s": (grid[..., 2] - grid[..., 0]).mean(),
            "smote × schedule": (smote[1] - smote[0]).mean(),
            "smote × size (m vs s)": (smote[:, 1] - smote[:, 0]).mean(),
            "smote × size (l vs s)": (smote[:, 2] - smote[:, 0]).mean(),
            "schedule × size (m vs s)": (schedule[:, 1] - schedule[:, 0]).mean(),
            "schedule × size (l vs s)": (schedule[:, 2] - schedule[:, 0]).mean(),
        }
    )
    assert effects["kind"].tolist() == ["main"] * 4 + ["interaction"] * 5
    assert effects.loc["size: m vs s", "verdict"] == "identical"
    assert effects.loc["smote × size (m vs s)", "verdict"] == "identical"
    assert effects.loc["smote × schedule", "verdict"] == "inconclusive"
    assert effects.loc["smote × size (l vs s)", "verdict"] == "better"


def test_subadditive_gains_have_a_negative_interaction():
    _, effects = evaluate_design(
        [SMOTE, SCHEDULE], lambda *cell: 0.5 if cell == ("off", "constant") else 0.7
    )
    assert effects["verdict"].tolist() == ["better", "better", "worse"]
    assert "worse than their separate effects" in effects["reason"].iloc[2]


def test_one_factor_at_a_time_effects_equal_the_pairwise_comparisons():
    accuracies = {("off", "s"): 0.5, ("on", "s"): 0.6, ("off", "m"): 0.51, ("off", "l"): 0.4}
    evaluation, effects = evaluate_design(
        [SMOTE, SIZE], lambda *cell: accuracies[cell], list(accuracies)
    )
    pairs = compare_to_table(evaluation, [(name, "off_s") for name in ("on_s", "off_m", "off_l")])
    assert effects.index.tolist() == ["smote: on vs off", "size: m vs s", "size: l vs s"]
    columns = ["difference", "low", "high", "verdict"]
    assert effects[columns].values.tolist() == pairs[pairs["primary"]][columns].values.tolist()
