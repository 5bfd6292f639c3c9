"""XGBoost on the window's last row."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tsablate.config.schema import XgboostSettings
from tsablate.models.protocol import Predictor
from tsablate.models.trees import Split, TreeAdapter

_ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "num_boost_round": "n_estimators",
    "random_state": "seed",
    "n_jobs": "nthread",
}


class XgboostAdapter(TreeAdapter[XgboostSettings]):
    """XGBoost with one thread and early stopping."""

    suffix = ".ubj"
    libraries = ("xgboost", "xgboost-cpu")
    loss_name = "logloss"
    max_values: ClassVar = {"max_depth": 2**31 - 1}
    allowed_params = (
        "min_child_weight", "gamma", "lambda", "alpha", "max_delta_step", "colsample_bylevel",
        "colsample_bynode", "grow_policy", "max_leaves", "max_bin", "num_parallel_tree",
        "monotone_constraints", "interaction_constraints", "sampling_method", "base_score",
    )  # fmt: skip
    reserved_params: ClassVar = {
        "eta": "xgboost.learning_rate",
        "max_depth": "xgboost.max_depth",
        "subsample": "xgboost.row_subsample",
        "colsample_bytree": "xgboost.column_subsample",
        "n_estimators": "xgboost.max_rounds",
        "early_stopping_rounds": "xgboost.patience",
        "scale_pos_weight": "class_weight=balanced",
        "seed": "first_seed",
        "nthread": "workers",
    }

    def get_param_aliases(self) -> Mapping[str, str]:
        """Map every parameter name that XGBoost accepts to its canonical name."""
        import xgboost

        param_names = (
            *xgboost.XGBClassifier().get_params(),
            *self.allowed_params,
            *self.reserved_params,
        )
        return {name: name for name in param_names} | _ALIASES

    def _train_booster(self, train: Split, validation: Split, seed: int) -> tuple[bytes, int, Any]:
        import xgboost

        settings = self.settings
        train_matrix = xgboost.DMatrix(**train, nthread=1)
        validation_matrix = xgboost.DMatrix(**validation, nthread=1)
        history: dict[str, Any] = {}
        booster = xgboost.train(
            {
                "objective": "binary:logistic",
                "eval_metric": self.loss_name,
                "tree_method": "hist",
                "learning_rate": settings.learning_rate,
                "max_depth": settings.max_depth,
                "subsample": settings.row_subsample,
                "colsample_bytree": settings.column_subsample,
                "seed": seed,
                "nthread": 1,
                "verbosity": 0,
                **{key: _convert_param(key, value) for key, value in settings.params.items()},
            },
            train_matrix,
            num_boost_round=settings.max_rounds,
            evals=[(train_matrix, "train"), (validation_matrix, "validation")],
            early_stopping_rounds=settings.patience,
            evals_result=history,
            verbose_eval=False,
        )
        best_round = booster.best_iteration + 1
        # Booster.predict ignores the best round, so the later trees are removed.
        return bytes(booster[:best_round].save_raw("ubj")), best_round, history

    def load(self, model: bytes) -> Predictor:
        """Load a booster from XGBoost's UBJSON format."""
        import xgboost

        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(model))
        return lambda table, rows: booster.inplace_predict(table[rows])


def _convert_param(key: str, value: Any) -> Any:
    """Convert a list: XGBoost takes monotone constraints as a tuple, and others as a string."""
    if not isinstance(value, list):
        return value
    return tuple(value) if key == "monotone_constraints" else str(value)
