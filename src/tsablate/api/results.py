"""`Study`, the result of `run_study` and `confirm`."""

from pathlib import Path

from tsablate.data.loading.frame_cleaning import mark_cleaned
from tsablate.storage.study_directory import read_record
from tsablate.study.record import StudyRecord
from tsablate.text_formatting import format_count


class Study(StudyRecord):
    """The immutable results of a study. A notebook displays its conclusion and verdicts.

    Each table is a DataFrame with the columns of the output file of the same name. A table that
    does not apply to the study is empty.

    Attributes
    ----------
    comparisons : pandas.DataFrame
        The difference, confidence interval and verdict of each pair of versions, by metric.
    baseline_comparisons : pandas.DataFrame
        The difference, confidence interval and verdict of each version against the baselines.
    effects : pandas.DataFrame
        The main effects and interactions of a factorial study, with intervals and verdicts.
    market_effects : pandas.DataFrame
        The differences by market.
    metrics, markets, folds : pandas.DataFrame
        The test metrics by version and seed: overall, by market and by fold.
    baselines : pandas.DataFrame
        The test metrics of the baselines.
    predictions, baseline_predictions : pandas.DataFrame
        The label and the probability ``p`` of each test bar, by version, seed and market.
    bars : pandas.DataFrame
        The cleaned bars that the study used.
    equity, costs : pandas.DataFrame
        The equity curves, and the total return as a function of the trading cost.
    calibration, confidence, flips : pandas.DataFrame
        Diagnostics of the predicted probabilities.
    members, weight_map, importance : pandas.DataFrame
        The ensemble members' metrics, the accuracy by weights, and the feature importance.
    fits, curves, tuning : pandas.DataFrame
        The fits, their loss curves, and the tuning trials.
    classes, synthetic_rows, autocorrelation : pandas.DataFrame
        The class counts before and after resampling, and statistics of the synthetic rows.
    manifest : Manifest
        The resolved settings, the hash of the data, the package versions and the notices.
    folder : pathlib.Path
        The output directory.
    """

    @classmethod
    def from_record(cls, record: StudyRecord) -> "Study":
        """Convert ``record``, and mark its bars as cleaned so that they are not adjusted twice."""
        return cls(**vars(record) | {"bars": mark_cleaned(record.bars)})

    def __repr__(self) -> str:
        manifest = self.manifest
        versions = format_count(len(manifest.versions), "version")
        return f"<Study {manifest.name!r}: {versions} on {manifest.data.name}, in {self.folder}>"

    def _repr_html_(self) -> str:
        from tsablate.report.notebook import render_notebook_html

        return render_notebook_html(self)


def load_study(folder: str | Path) -> Study:
    """Load a finished study, without running any code that is stored with it.

    Parameters
    ----------
    folder
        The study's output directory.

    Returns
    -------
    Study
        The results, as `run_study` returned them.

    Raises
    ------
    StorageError
        If ``folder`` is not a study's directory, or a file is missing or corrupt.
    """
    return Study.from_record(read_record(Path(folder).expanduser()))
