"""LightGBM on the window's last row."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tsablate.config.schema import LightgbmSettings
from tsablate.models.protocol import Predictor
from tsablate.models.trees import Split, TreeAdapter


class LightgbmAdapter(TreeAdapter[LightgbmSettings]):
    """LightGBM with one thread and early stopping."""

    suffix = ".txt"
    libraries = ("lightgbm",)
    loss_name = "binary_logloss"
    max_values: ClassVar = {"num_leaves": 2**17}
    allowed_params = (
        "max_depth", "min_data_in_leaf", "min_sum_hessian_in_leaf", "min_gain_to_split",
        "lambda_l1", "lambda_l2", "max_delta_step", "path_smooth", "extra_trees",
        "feature_fraction_bynode", "feature_contri", "linear_tree", "linear_lambda",
        "monotone_constraints", "monotone_constraints_method", "monotone_penalty",
        "interaction_constraints", "cegb_tradeoff", "cegb_penalty_split",
        "cegb_penalty_feature_lazy", "cegb_penalty_feature_coupled", "max_bin",
        "max_bin_by_feature", "min_data_in_bin", "bin_construct_sample_cnt", "boost_from_average",
    )  # fmt: skip
    reserved_params: ClassVar = {
        "learning_rate": "lightgbm.learning_rate",
        "num_leaves": "lightgbm.num_leaves",
        "bagging_fraction": "lightgbm.row_subsample",
        "feature_fraction": "lightgbm.column_subsample",
        "num_iterations": "lightgbm.max_rounds",
        "early_stopping_round": "lightgbm.patience",
        "scale_pos_weight": "class_weight=balanced",
        "is_unbalance": "class_weight=balanced",
        "seed": "first_seed",
        "num_threads": "workers",
    }

    def get_param_aliases(self) -> Mapping[str, str]:
        """Map every parameter name that LightGBM accepts to its canonical name."""
        from lightgbm.basic import _ConfigAliases  # there is no public list of aliases

        aliases = _ConfigAliases._get_all_param_aliases()
        return {name: canonical_name for canonical_name, names in aliases.items() for name in names}

    def _train_booster(self, train: Split, validation: Split, seed: int) -> tuple[bytes, int, Any]:
        import lightgbm

        settings = self.settings
        dataset = lightgbm.Dataset(**train)
        history: dict[str, Any] = {}
        booster = lightgbm.train(
            {
                "objective": "binary",
                "learning_rate": settings.learning_rate,
                # Memory is preallocated for num_leaves, and each leaf has at least one row.
                "num_leaves": min(settings.num_leaves, len(train["label"])),
                "histogram_pool_size": 1024,  # MB
                "bagging_fraction": settings.row_subsample,
                "bagging_freq": 1,  # the default, 0, disables bagging_fraction
                "feature_fraction": settings.column_subsample,
                "seed": seed,
                "deterministic": True,
                "force_col_wise": True,
                "num_threads": 1,
                "verbosity": -1,
                **settings.params,
            },
            dataset,
            num_boost_round=settings.max_rounds,
            valid_sets=[dataset, dataset.create_valid(**validation)],
            valid_names=["train", "validation"],
            callbacks=[
                lightgbm.early_stopping(settings.patience, verbose=False),
                lightgbm.record_evaluation(history),
            ],
        )
        best_round = booster.best_iteration
        return booster.model_to_string(num_iteration=best_round).encode(), best_round, history

    def load(self, model: bytes) -> Predictor:
        """Load a booster from LightGBM's text format."""
        import lightgbm

        booster = lightgbm.Booster(model_str=model.decode())
        return lambda table, rows: np.asarray(
            booster.predict(table[rows], num_threads=1), np.float32
        )
