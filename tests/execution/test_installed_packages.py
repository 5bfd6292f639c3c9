"""Installed packages that are edited or upgraded during the lifetime of one Python process."""

import importlib
import shutil
import sys

import pytest
from factories import SMALL_DATA, fit_and_predict, make_plan

from tsablate.errors import ModelError, ServiceError
from tsablate.execution.user_code.installed_packages import inspect_package
from tsablate.execution.user_code.source_code import read_snapshot

STUDY = [*SMALL_DATA, "version=v2.1", "seeds=1"]
MEMBER = ["members.custom.target=vendor.Model", "weights={lstm:0,xgboost:0,lightgbm:0,custom:1}"]
VENDOR_SOURCE = """
import numpy
from vendor_constants import P

class Model:
    def fit(self, x, y):
        self.p = P
    def predict_proba(self, x):
        return numpy.tile([1 - self.p, self.p], (len(x), 1))

def feature(bars):
    return bars.close.pct_change(int(P * 8))
"""


@pytest.fixture
def site_packages(project, monkeypatch):
    directory = project / "site-packages"
    (directory / "vendor").mkdir(parents=True)
    (directory / "vendor" / "__init__.py").write_text(VENDOR_SOURCE)
    (directory / "vendor_constants.py").write_text("P = 0.25")
    monkeypatch.syspath_prepend(directory)
    yield directory
    for name in ("vendor", "vendor_constants"):
        sys.modules.pop(name, None)


def write_metadata(site_packages, version, requirements=("Vendor.Constants>=1",)):
    """Write the metadata of both packages, as an installation from an index does."""
    for directory in site_packages.glob("*.dist-info"):
        shutil.rmtree(directory)
    requires_dist = "".join(f"Requires-Dist: {line}\n" for line in requirements)
    for name, fields in (("vendor", requires_dist), ("vendor_constants", "")):
        directory = site_packages / f"{name}-{version}.dist-info"
        directory.mkdir()
        (directory / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{fields}")
        (directory / "top_level.txt").write_text(name)


def fit_member():
    """Return the fit's cache key and a probability, computed in this process as on a cluster."""
    (evaluation,) = make_plan(*STUDY, *MEMBER).fold_evaluations
    return evaluation.fit_jobs["custom"].key, fit_and_predict(evaluation, "custom")[0]


@pytest.mark.parametrize("versions", [(), (1, 1), (1, 2)], ids=["copied", "edited", "upgraded"])
def test_changed_package_is_refitted(site_packages, versions):
    if versions:
        write_metadata(site_packages, versions[0])
    original_key, p = fit_member()
    assert p == 0.25
    assert fit_member() == (original_key, 0.25)
    (site_packages / "vendor_constants.py").write_text("P = 0.75")
    if versions:
        write_metadata(site_packages, versions[1])
    new_key, p = fit_member()
    assert new_key != original_key
    assert p == 0.75


def test_requirements_include_invalid_specifiers_and_exclude_extras(site_packages):
    requirements = [
        "Vendor.Constants (>=1.9.*) ; python_version >= '3'",
        "scipy[dev]>=1",
        "pandas>=1.9.* ; extra == 'test'",
        "psutil ; extra == 'test'",
    ]
    write_metadata(site_packages, 1, requirements)
    assert inspect_package("vendor").dependencies - {"scipy.libs"} == {"vendor_constants", "scipy"}


def test_feature_is_reloaded_although_the_program_imported_it_first(site_packages):
    importlib.import_module("vendor")
    digests = []
    for value in (0.5, 0.125, 0.5):
        (site_packages / "vendor_constants.py").write_text(f"P = {value}")
        plan = make_plan(*STUDY, "features.extra=[vendor.feature]")
        digests.append(plan.fold_evaluations[0].model.training_pool.digest)
        assert value == sys.modules["vendor"].P
    assert digests[0] == digests[2] != digests[1]


def test_package_edited_during_a_study_is_not_cached_under_the_old_key(site_packages):
    (evaluation,) = make_plan(*STUDY, *MEMBER).fold_evaluations
    (site_packages / "vendor_constants.py").write_text("P = 0.75")
    with pytest.raises(ServiceError, match="vendor_constants"):
        fit_and_predict(evaluation, "custom")


def test_changed_binary_package_requires_a_restart(site_packages):
    (site_packages / "vendor" / "extension.so").write_bytes(b"one")
    fit_member()
    (site_packages / "vendor" / "extension.so").write_bytes(b"two")
    with pytest.raises(ModelError, match=r"vendor.*restart"):
        fit_member()


def test_scikit_learn_member_hashes_no_other_library(project):
    assert [package.name for package in read_snapshot("sklearn.ensemble").installed] == ["sklearn"]


@pytest.mark.parametrize("location", ["libs", "other/site-packages"])
def test_library_on_sys_path_is_not_user_code(project, monkeypatch, location):
    """PYTHONPATH or a .pth file adds it. Like NumPy, it cannot be imported twice."""
    directory = project / location
    (directory / "once-1.dist-info").mkdir(parents=True)
    (directory / "once-1.dist-info" / "METADATA").write_text("Name: once\nVersion: 1\n")
    (directory / "once-1.dist-info" / "RECORD").write_text("once/__init__.py,,\n")
    (directory / "once").mkdir()
    (directory / "once" / "core.so").touch()
    (directory / "once" / "__init__.py").write_text(
        "import os\nif os.environ['ONCE']: raise ImportError('twice')\nos.environ['ONCE'] = '1'\n"
    )
    (project / "libs").mkdir(exist_ok=True)
    (project / "libs" / "my_lags.py").write_text("LAG = 3")
    (project / "my_feature.py").write_text(
        "import once, my_lags\ndef f(bars):\n    return bars.close.pct_change(my_lags.LAG)\n"
    )
    monkeypatch.setenv("ONCE", "")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.syspath_prepend(project / "libs")
    monkeypatch.delitem(sys.modules, "once", raising=False)
    importlib.import_module("once")
    snapshot = make_plan(*STUDY, "features.extra=[my_feature.f]").user_code["my_feature.f"]
    assert set(snapshot.sources) == {"my_feature", "my_lags"}
    assert [package.name for package in snapshot.installed] == ["once"]
