"""A split with too few rows names the invalid setting, and suggests a valid value."""

import re

import factories
import pytest

from tsablate.cli.arguments import main
from tsablate.errors import DataError

STUDY = ["data=synthetic", "data.synthetic.bars=2000", "version=v2.1", *factories.TREES_ONLY]
TIMES = factories.make_bars(2000).index.tz_localize(None)


def format_time(index):
    return TIMES[index].isoformat()


FIXED_DATES = [
    f"split.validation_start={format_time(1400)}",
    f"split.test_start={format_time(1600)}",
]
ROLLING = [*FIXED_DATES, "split.refit_every=30d", "split.training=rolling"]


@pytest.mark.parametrize(
    ("context", "invalid_override"),
    [
        ([], "split.test=0.001"),
        ([], "split.test=0.0001"),
        ([], "split.test=0.85"),
        ([], "split.validation=0.001"),
        ([], "split.validation=0.75"),
        ([], "split.folds=40"),
        ([], "window=1500"),
        ([], f"split.test_start={format_time(1990)}"),
        ([], f"split.validation_start={format_time(100)}"),
        (FIXED_DATES[1:], f"split.validation_start={format_time(1590)}"),
        (ROLLING, "split.training_length=2d"),
        (["split.test=0.001"], "split.validation=0.001"),
    ],
)
def test_suggested_value_is_valid(context, invalid_override):
    with pytest.raises(DataError, match=re.escape(invalid_override)) as raised:
        factories.make_plan(*STUDY, *context, invalid_override)
    suggestion = re.search(r"\. Set (.+?)(, or|\.$)", str(raised.value))[1].split()
    assert f"{invalid_override.partition('=')[0]}=" in " ".join(suggestion)
    overrides = dict(override.split("=") for override in [*context, invalid_override, *suggestion])
    assert factories.make_plan(*STUDY, *map("=".join, overrides.items())).models


def test_a_long_horizon_is_named():
    with pytest.raises(DataError, match=r"label\.horizon=180.* Set "):
        factories.make_plan(*STUDY, "label.horizon=180")


def test_cli_names_the_test_fraction(project, capsys):
    assert main(["study", *STUDY, "split.test=0.001", "tracking=false"]) == 2
    assert re.search(r"split\.test=0\.001.*split\.test=0\.05", capsys.readouterr().err, re.S)
