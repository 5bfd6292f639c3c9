"""Composition of config files and overrides into a study."""

import re
from pathlib import Path

import pytest
from factories import make_config, make_version_settings
from hydra import compose, initialize

from tsablate.config.composition.overrides import Override
from tsablate.config.composition.study_config import compose_study
from tsablate.config.composition.sweeps import expand_sweep
from tsablate.config.schema import BacktestSettings, LabelSettings, find_varying_keys
from tsablate.errors import ConfigError

pytestmark = pytest.mark.usefixtures("project")


def write_file(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def test_default_study_has_the_published_versions_and_two_controls():
    study = make_config()
    table = {
        name: (*v.weights.values(), v.lstm.dropout, v.lstm.l2, v.lstm.schedule, v.use_smote)
        for name, v in study.versions.items()
    }
    assert table == {
        "v2.1": (0.35, 0.40, 0.25, 0.3, 0, "constant", False),
        "v2.2": (0.20, 0.45, 0.35, 0.4, 0.01, "cosine", True),
        "v2.2.1": (0.25, 0.45, 0.30, 0.4, 0.01, "cosine", True),
        "v2.3": (0.35, 0.40, 0.25, 0.4, 0.01, "cosine", False),
        "v2.3_smote": (0.35, 0.40, 0.25, 0.4, 0.01, "cosine", True),
        "v2.3_prior": (0.35, 0.40, 0.25, 0.4, 0.01, "cosine", False),
    }
    assert study.seeds == [0, 1, 2, 3, 4]
    assert study.comparisons[0] == ("v2.3_smote", "v2.3")
    assert find_varying_keys(study.versions[n] for n in study.comparisons[0]) == ["use_smote"]


def test_a_study_has_the_same_defaults_as_the_other_commands():
    assert (make_version_settings().label, make_version_settings().backtest) == (
        LabelSettings(),
        BacktestSettings(),
    )


def test_config_file_accepts_dotted_keys():
    write_file("experiments/e.yaml", "versions: [custom]\ndata.path: p.csv\nlstm.l2: 0.5")
    write_file("conf/version/custom.yaml", "defaults: [v2.3, _self_]\nlstm.dropout: 0.1")
    study = make_config("experiment=e")
    lstm = study.versions["custom"].lstm
    assert (study.study.data.path, lstm.dropout, lstm.schedule) == ("p.csv", 0.1, "cosine")
    write_file("conf/version/custom.yaml", "{lstm.dropout: 0.1}")
    with pytest.raises(ConfigError, match="nest its parts"):
        make_config("version=custom")


def test_later_layers_take_precedence():
    write_file(
        "experiments/e.yaml", "versions: [custom]\nwindow: 10\nthreshold: 0.6\nlstm: {l2: 0.5}"
    )
    write_file("conf/version/custom.yaml", "threshold: 0.7\nlstm: {l2: 0.6}")
    custom = make_config("experiment=e", "lstm.l2=0.7").versions["custom"]
    assert (custom.window, custom.threshold, custom.lstm.l2) == (10, 0.7, 0.7)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        (["lstm.max_epoch=3"], r"no setting 'lstm.max_epoch' \(did you mean 'lstm.max_epochs'"),
        (["dropout=0.1"], "did you mean 'lstm.dropout'"),
        (["seed=3"], "did you mean 'seeds'"),
        (["data.pth=x"], "did you mean 'data.path'"),
        (["seeds=0"], "seeds=0"),
        (["seeds"], "write key=value"),
        (["~members.forest"], "write members.forest=VALUE"),
        (["~window=90"], "cannot be deleted"),
        (["hydra.run.dir=x"], "write out=DIRECTORY"),
        (["+hydra/launcher=joblib"], "write workers=N"),
        (["hydra.verbose=true"], "hydra.verbose=true has no effect"),
        (["seeds=1,2"], "add -m"),
        (["version=v2.1,v2.3"], "add -m"),
        (["data.path=choice(a.csv,b.csv)"], "add -m"),
        (["threshold=interval(0.4,0.6)"], r"write -m threshold=range\(START"),
        (["window=glob(*)"], r"glob\(\) is for data"),
        (["split=glob(x*)"], "gives no values"),
        (["weights.lstm=0.5"], r"must sum to 1, but lstm 0.5 \+ .* = 1.15"),
        (["weights.forest=0"], "weights.forest names no member"),
        (["versions=[v2.1,v2.4]"], "no version 'v2.4'"),
        (["versions=[v2.1,v2.1]"], "lists v2.1 twice"),
        (["resampler=smot"], "Did you mean smote"),
        (["version=v2.3", "resampler=adasyn"], "no effect without use_smote=true"),
        (["use_smote=false"], "use_smote=false makes v2.3 and v2.3_smote identical"),
        (["factors.resampler=[smote,adasyn]"], "no effect without use_smote=true"),
        (["executor.address=tcp://127.0.0.1:1"], "no effect without executor=dask"),
        (["features.extra=my.f"], r"takes a list, as in features.extra=\[my.f\]"),
        (["executor=dask"], "needs executor.address"),
        (["lstm.units=[8"], "cannot read"),
        (["comparisons=[[v2.1,other]]"], "comparisons names other"),
        (["define.other.seeds=2"], "other changes 'seeds'"),
        (["factors.window=[5]"], "two or more levels"),
    ],
)
def test_error_names_the_invalid_setting(arguments, pattern):
    with pytest.raises(ConfigError, match=pattern):
        make_config(*arguments)


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("lstm: {dropuot: 0.1}", "custom: there is no setting 'lstm.dropuot'"),
        ("a: [", "custom.yaml"),
    ],
)
def test_error_names_the_invalid_user_file(text, pattern):
    write_file("conf/version/custom.yaml", text)
    with pytest.raises(ConfigError, match=pattern):
        make_config("version=custom")


@pytest.mark.parametrize(
    "path", ["BINANCE_BTCUSDT, 60 (1).csv", "~/시세 [2024].csv", "a=b/${HOME}'s.csv", r"C:\d\1.10"]
)
def test_paths_are_not_parsed(path):
    assert make_config("version=v2.1", f"data.path={path}").study.data.path == path


def test_a_version_named_like_a_number_keeps_its_name():
    write_file("conf/version/2.10.yaml", "window: 5")
    assert list(make_config("versions=[2.10,v2.1]").versions) == ["2.10", "v2.1"]
    write_file("experiments/e.yaml", "versions: [2.10]")
    with pytest.raises(ConfigError, match="in quotes"):
        make_config("experiment=e")


@pytest.mark.parametrize(("directory", "flag"), [("conf", None), ("other", "other")])
def test_user_config_replaces_a_built_in_with_a_notice(directory, flag):
    write_file(f"{directory}/version/v2.1.yaml", "window: 7")
    composed = compose_study([Override.from_argument("version=v2.1")], flag)
    assert composed.config.versions["v2.1"].window == 7
    assert "replaces the built-in version 'v2.1'" in composed.notices[0]


def test_selecting_versions_keeps_their_comparisons():
    study = make_config("versions=[v2.1,v2.3_smote,v2.3,custom]", "define.custom.window=5")
    assert study.comparisons == (("v2.3_smote", "v2.3"), ("v2.3", "v2.1"), ("custom", "v2.1"))


@pytest.mark.parametrize(
    ("design", "cells"),
    [
        ("grid", [(0.1, 21), (0.1, 24), (0.2, 21), (0.2, 24)]),
        ("one_at_a_time", [(0.1, 21), (0.2, 21), (0.1, 24)]),
    ],
)
def test_factors_take_settings_and_groups(design, cells):
    arguments = ["factors.lstm.dropout=[0.1,0.2]", "factors.features=[default,mixed]"]
    versions = make_config(*arguments, f"design={design}").versions
    actual = [(v.lstm.dropout, 18 + 3 * len(v.features.functions)) for v in versions.values()]
    assert actual == cells
    assert next(iter(versions)) == "lstm.dropout=0.1 features=default"


@pytest.mark.parametrize(
    "path", sorted((Path(__file__).parents[2] / "experiments").glob("*.yaml")), ids=lambda p: p.stem
)
def test_every_experiment_has_distinct_versions(path):
    study = make_config(f"experiment={path.stem}")
    assert study.study.name == path.stem
    assert all(find_varying_keys(study.versions[n] for n in p) for p in study.comparisons)


def test_multirun_sweeps_values_but_not_a_path_with_a_comma():
    write_file("a,b.csv", "")
    arguments = ["seeds=1,2", "data.path=a,b.csv", "versions=[x,y]", "split=holdout,walk_forward"]
    jobs = [
        [o.value for o in job]
        for job in expand_sweep([Override.from_argument(argument) for argument in arguments])
    ]
    assert jobs == [
        [seeds, "a,b.csv", "[x,y]", split]
        for seeds in "12"
        for split in ("holdout", "walk_forward")
    ]


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("+window=range(10,40,10)", [10, 20, 30]),
        ("++window=choice(5,7)", [5, 7]),
        ("version=choice(v2.1,'custom')", [90, 3]),
        ("version=glob(*,exclude=v2.*)", [3]),
    ],
)
def test_hydra_sweep_functions_are_expanded(argument, values):
    write_file("conf/version/custom.yaml", "window: 3")
    jobs = expand_sweep([Override.from_argument("version=v2.1"), Override.from_argument(argument)])
    versions = [v for job in jobs for v in compose_study(job).config.versions.values()]
    assert [v.window for v in versions] == values


def test_hydra_keys_in_a_file_get_a_notice():
    write_file("experiments/e.yaml", "versions: [v2.1]\nhydra:\n  run: {dir: x}")
    (notice,) = compose_study([Override.from_argument("experiment=e")]).notices
    assert "e.yaml have no effect" in notice


def test_calling_hydra_application_keeps_its_state():
    with initialize(version_base="1.3"):
        assert make_config("version=v2.1", "seeds=2").study.seeds == 2
        assert compose(overrides=["+custom=1"]).custom == 1


def test_user_defaults_apply_to_config_groups():
    write_file(
        "conf/config.yaml",
        "data: {path: custom.csv}\nsplit: walk_forward\nresampler: {k_neighbors: 9}",
    )
    study = make_config("version=v2.2")
    version = study.versions["v2.2"]
    assert (study.study.data.path, version.split.folds) == ("custom.csv", 4)
    assert version.resampler.k_neighbors == 9


def test_group_option_overrides_only_earlier_layers():
    write_file("experiments/e.yaml", "versions: [custom]\ndata: {path: a.csv}\nsplit: {folds: 3}")
    write_file("conf/version/custom.yaml", "features: mixed")
    study = make_config("experiment=e", "data=nasdaq", "split.test=0.3", "split=holdout")
    custom = study.versions["custom"]
    assert (study.study.data.path, custom.split.folds, custom.split.test) == (None, 1, 0.3)
    assert len(custom.features.functions) == 2


def test_defining_an_existing_version_changes_that_version():
    write_file("experiments/e.yaml", "define: {v2.1: {window: 30}}")
    assert find_varying_keys(
        [make_config("experiment=e").versions["v2.1"], make_version_settings()]
    ) == ["window"]


def test_member_parameters_round_trip_through_json():
    member = "{target: a.B, params: {C: .inf, class_weight: {0: 1, 1: 3}}}"
    write_file(
        "experiments/e.yaml", f"define: {{x: {{members: {{m: {member}}}, weights: {{m: 0}}}}}}"
    )
    study = make_config("experiment=e")
    stored = type(study).model_validate_json(study.model_dump_json())
    expected = {"C": float("inf"), "class_weight": {0: 1, 1: 3}}
    assert stored.versions["x"].members["m"].params == expected


@pytest.mark.parametrize(
    "argument",
    [
        "comparisons=all",
        "comparisons=[all]",
        "comparisons=[v2.3,v2.1]",
        "comparisons=[[v2.3]]",
        "comparisons=[[v2.1,v2.3,v2.2]]",
        "lstm.units=64",
        "lstm.units=[64]",
        "lstm.dense_units=8",
        "features.extra=my.f",
    ],
)
def test_the_examples_in_a_type_error_are_valid_settings(argument):
    versions = "versions=[v2.1,v2.3]"
    with pytest.raises(ConfigError) as raised:
        make_config(versions, argument)
    examples = re.findall(r"as in (\S+=\S*[^\s,])", str(raised.value))
    assert examples
    for example in examples:
        assert example.partition("=")[0] == argument.partition("=")[0]
        make_config(versions, example)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("lstm.units=wide", "lstm.units takes a list of 2 items, not 'wide'"),
        ("features.extra=null", "features.extra takes a list, not None"),
        ("factors.window=30", "factors.window takes two or more levels, not 30"),
    ],
)
def test_a_type_error_has_no_example_when_none_is_valid(argument, expected):
    with pytest.raises(ConfigError, match=expected) as raised:
        make_config(argument)
    assert "as in" not in str(raised.value)
