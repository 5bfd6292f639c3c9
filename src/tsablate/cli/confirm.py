"""``tsablate confirm``: evaluate a study's saved forecasters on later bars."""

from argparse import Namespace

from tsablate.config.composition.overrides import parse_settings
from tsablate.config.schema import ConfirmSettings
from tsablate.tracking.tracker import Tracker, start_mlflow_worker


def run_command(arguments: Namespace) -> None:
    """Evaluate the forecasters, publish the results and print them."""
    settings = parse_settings(ConfirmSettings, arguments.settings)
    with start_mlflow_worker(settings.tracking) as worker:
        tracker = Tracker(settings.tracking, worker)
        # These imports overlap with the worker's import of MLflow.
        from tsablate.api.confirmation import evaluate_later_bars
        from tsablate.api.publishing import publish_evaluation
        from tsablate.cli.output import print_study_summary

        record = evaluate_later_bars(
            arguments.directory, arguments.file, settings, arguments.settings, arguments.trust_code
        )
        print_study_summary(publish_evaluation(record, settings.out, tracker), settings.tracking)
