"""The logistic regression baseline, on the window's last row."""

import numpy as np
import scipy  # imports scipy.special at its first use, which shortens start-up

from tsablate.config.schema import LogisticSettings
from tsablate.models.protocol import FitResult, ModelAdapter, Predictor
from tsablate.preprocessing.windows import TrainingSet


class LogisticAdapter(ModelAdapter[LogisticSettings]):
    """Logistic regression with scikit-learn's default L2 penalty."""

    suffix = ""
    libraries = ("scikit-learn", "scipy")

    def fit(self, training: TrainingSet, seed: int) -> FitResult:
        """Fit the regression, which is deterministic and so ignores ``seed``."""
        from sklearn.linear_model import LogisticRegression

        estimator = LogisticRegression(max_iter=self.settings.max_iterations)
        estimator.fit(training.get_last_rows().astype(np.float64), training.labels)
        model = np.append(estimator.intercept_, estimator.coef_).astype("<f8").tobytes()
        return FitResult.from_predictor(training.samples, self.load(model), model=model)

    def load(self, model: bytes) -> Predictor:
        """Read the intercept and the coefficients, stored as little-endian float64."""
        weights = np.frombuffer(model, "<f8")
        expit = scipy.special.expit
        return lambda table, rows: expit(table[rows] @ weights[1:] + weights[0]).astype("f4")
