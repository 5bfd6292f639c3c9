"""XGBoost, LightGBM and a random forest."""

from dataclasses import replace

import factories
import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tsablate.config.schema import ClassifierSettings, ResamplerSettings
from tsablate.errors import ConfigError
from tsablate.models.registry import create_adapter
from tsablate.preprocessing.resampling.resamplers import resample_training_rows
from tsablate.preprocessing.windows import TrainingSet

SAMPLES = factories.make_samples(count=2000, share_up=0.2)
FOREST = ClassifierSettings(
    target="sklearn.ensemble.RandomForestClassifier",
    params={"n_estimators": 10, "min_samples_leaf": 30},
)


def make_adapter(name, *overrides):
    if name == "forest":
        return create_adapter(FOREST)
    return create_adapter(factories.make_version_settings(*overrides).get_member_settings(name))


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "forest"])
def test_fit_is_accurate_reproducible_reloadable_and_weighted(name):
    adapter = make_adapter(name)
    training = TrainingSet(SAMPLES, None, balanced=False)
    fits = [adapter.fit(training, seed) for seed in (0, 0, 1)]
    p, p_same_seed, p_other_seed = (SAMPLES.predict_test_rows(adapter, fit) for fit in fits)
    assert roc_auc_score(SAMPLES.labels[SAMPLES.test], p) > 0.85
    assert np.array_equal(p, p_same_seed)
    assert not np.array_equal(p, p_other_seed)
    assert np.array_equal(fits[0].predictor(SAMPLES.table, SAMPLES.test), p)
    weighted_fit = adapter.fit(TrainingSet(SAMPLES, None, balanced=True), 0)
    assert SAMPLES.predict_test_rows(adapter, weighted_fit).mean() > p.mean() + 0.05


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_early_stopping_keeps_the_best_round(name):
    fit = make_adapter(name).fit(TrainingSet(SAMPLES, None, False), 0)
    assert len(fit.curve) == fit.best_step + 50
    validation_loss = log_loss(SAMPLES.labels[SAMPLES.validation], fit.p_validation)
    assert validation_loss == pytest.approx(fit.curve[:, 1].min(), abs=1e-6)


def test_validation_weights_match_the_resampled_class_balance():
    assert (TrainingSet(SAMPLES, None, False).validation_weights == 1).all()
    resampled = resample_training_rows(SAMPLES, ResamplerSettings(name="smote"), 0)
    weights = TrainingSet(SAMPLES, resampled, balanced=False).validation_weights
    up_fraction = np.average(SAMPLES.labels[SAMPLES.validation], weights=weights)
    assert up_fraction == pytest.approx(0.5, abs=0.06)
    np.testing.assert_allclose(weights, TrainingSet(SAMPLES, None, True).validation_weights)


@pytest.mark.parametrize(
    ("override", "pattern"),
    [
        ("xgboost.params.min_child_wieght=3", "min_child_wieght.*'min_child_weight'"),
        ("xgboost.params.eta=0.1", "params.eta .*xgboost.learning_rate"),
        ("xgboost.params.objective=reg", "params.objective is set by tsablate"),
        ("xgboost.params.reg_lambda=-1", "xgboost.params=.* invalid: .*lambda"),
        ("xgboost.params={alpha:1,reg_alpha:2}", "params.reg_alpha .* alpha"),
        ("lightgbm.params.lambda_l3=1", "lambda_l3.*'lambda_l"),
        ("lightgbm.params.random_state=1", "params.random_state .*first_seed"),
        ("lightgbm.params.n_jobs=4", "params.n_jobs .*workers"),
        ("lightgbm.params.max_bin=many", "lightgbm.params=.* invalid: .*max_bin"),
        ("members.custom={network:a.b,epochs:3}", "members.custom.epochs"),
        ("members.custom={network:a.b,target:a.c}", "target.*network"),
    ],
)
def test_invalid_param_is_rejected_before_training(override, pattern, project, capfd):
    study = [*factories.SMALL_DATA, *factories.TREES_ONLY, "seeds=1", "window=6", "version=v2.1"]
    with pytest.raises(ConfigError, match=pattern):
        factories.make_plan(*study, override)
    assert not capfd.readouterr().err.strip()


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_params_are_passed_to_the_library(name):
    default_adapter = make_adapter(name, f"{name}.max_rounds=20")
    samples = factories.make_samples(share_up=0.2)

    def compute_probability_std(**params):
        settings = default_adapter.settings.model_copy(update={"params": params})
        adapter = replace(default_adapter, settings=settings)
        adapter.validate_settings(name, samples, False)
        return adapter.fit(TrainingSet(samples, None, False), 0).p_validation.std()

    default_std = compute_probability_std()
    assert compute_probability_std(reg_lambda=1e4) < default_std / 10
    assert compute_probability_std(monotone_constraints=[-1, 0, 0]) < default_std / 2
