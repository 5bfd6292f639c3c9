"""``tsablate compare``: evaluate external predictions."""

from argparse import Namespace

from tsablate.config.composition.overrides import parse_settings
from tsablate.config.schema import CompareSettings
from tsablate.tracking.tracker import Tracker, start_mlflow_worker


def run_command(arguments: Namespace) -> None:
    """Compare the versions in the predictions file, publish the results and print them."""
    overrides = [*arguments.settings, *(f"baseline={name}" for name in arguments.baseline)]
    command = ["tsablate", "compare", arguments.bars, arguments.predictions, *overrides]
    settings = parse_settings(CompareSettings, overrides)
    with start_mlflow_worker(settings.tracking) as worker:
        tracker = Tracker(settings.tracking, worker)
        # These imports overlap with the worker's import of MLflow.
        from tsablate.api.compare import compare_files
        from tsablate.api.publishing import publish_evaluation
        from tsablate.cli.output import print_study_summary

        record = compare_files(arguments.bars, arguments.predictions, settings, command)
        print_study_summary(publish_evaluation(record, settings.out, tracker), settings.tracking)
