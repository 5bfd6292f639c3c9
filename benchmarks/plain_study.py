"""Train the post's four versions as a plain script would: sequentially, without shared fits.

    python benchmarks/plain_study.py keras|torch BARS.csv SEEDS EPOCHS

Only the features, the split and the backtest come from tsablate, so that the data is the same.
They take a second or two. The only output is metrics.csv, and nothing is logged to MLflow.
"""

import importlib
import sys
from dataclasses import dataclass
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from imblearn.over_sampling import SMOTE
from sklearn.metrics import log_loss

import tsablate
from tsablate.config.composition.study_config import compose_study
from tsablate.preprocessing.preparation import Preprocessor
from tsablate.preprocessing.windows import Samples


class Version(NamedTuple):
    weights: tuple[float, float, float]
    dropout: float
    l2: float
    cosine: bool
    smote: bool


VERSIONS = {
    "v2.1": Version((0.35, 0.40, 0.25), 0.3, 0.0, cosine=False, smote=False),
    "v2.2": Version((0.20, 0.45, 0.35), 0.4, 0.01, cosine=True, smote=True),
    "v2.2.1": Version((0.25, 0.45, 0.30), 0.4, 0.01, cosine=True, smote=True),
    "v2.3": Version((0.35, 0.40, 0.25), 0.4, 0.01, cosine=True, smote=False),
}


@dataclass(frozen=True, kw_only=True)
class SamplesWithTest(Samples):
    test: np.ndarray


def build_default_samples(bars):
    """Preprocess ``bars`` as v2.1 does. Row indices are bar indices."""
    versions = compose_study([]).config.versions
    fold = Preprocessor({"market": bars}, versions).prepare_market("market").folds["v2.1"][0]
    train, validation, test = map(np.array, vars(fold.rows).values())
    table = fold.scaler.transform(fold.features.values)
    nominal = fold.features.nominal
    return SamplesWithTest(table, fold.labels, nominal, fold.window, train, validation, test=test)


def train_version(train_network, samples, version, epochs, seed):
    """Train one version's ensemble, and return its probabilities on the test rows."""
    windows = samples.get_windows(samples.train)
    rows = samples.table[samples.train]
    labels = samples.labels[samples.train]
    if version.smote:
        flat_rows = np.concatenate([windows.reshape(len(windows), -1), rows], axis=1)
        flat_rows, labels = SMOTE(random_state=seed, k_neighbors=5).fit_resample(flat_rows, labels)
        windows = flat_rows[:, :-21].reshape(-1, 90, 21)
        rows = flat_rows[:, -21:]
    validation_labels = samples.labels[samples.validation]
    validation = (samples.get_windows(samples.validation), validation_labels)
    network = train_network(windows, labels, validation, version, epochs, seed)

    params = {"n_estimators": 1000, "learning_rate": 0.03, "random_state": seed}
    params |= {"subsample": 0.8, "colsample_bytree": 0.8, "early_stopping_rounds": 50}
    eval_set = [(samples.table[samples.validation], validation_labels)]
    trees = (
        xgboost.XGBClassifier(max_depth=5, **params).fit(
            rows, labels, eval_set=eval_set, verbose=0
        ),
        lightgbm.LGBMClassifier(subsample_freq=1, verbose=-1, **params).fit(
            rows, labels, eval_set=eval_set
        ),
    )
    probabilities = [network(samples.get_windows(samples.test))]
    probabilities += [model.predict_proba(samples.table[samples.test])[:, 1] for model in trees]
    return np.dot(version.weights, probabilities)


def main(framework, path, seed_count, epochs):
    train_network = importlib.import_module(f"plain_{framework}").train_network
    bars = tsablate.read_bars(path)
    samples = build_default_samples(bars)
    results = []
    for name, version in VERSIONS.items():
        for seed in range(int(seed_count)):
            p = train_version(train_network, samples, version, int(epochs), seed)
            positions = pd.Series(np.where(p > 0.5, 1, -1), bars.index[samples.test])
            backtest = tsablate.run_backtest(bars, positions)
            labels = samples.labels[samples.test]
            scores = (log_loss(labels, p), np.mean((p > 0.5) == labels))
            results.append((name, seed, *scores, backtest.total_return, backtest.sharpe))
    columns = ["version", "seed", "log_loss", "accuracy", "return", "sharpe"]
    pd.DataFrame(results, columns=columns).to_csv("metrics.csv", index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
