"""``tsablate study`` and ``tsablate run``: train, backtest, compare, log and report."""

import logging
from argparse import Namespace
from concurrent.futures import Executor

from tsablate.errors import ConfigError
from tsablate.tracking.tracker import start_mlflow_worker

logger = logging.getLogger(__name__)


def run_command(arguments: Namespace) -> None:
    """Run the study, or each study of a sweep, or only print the settings."""
    if arguments.cfg == "hydra":
        raise ConfigError("--cfg hydra is not supported: write --cfg job")
    show_config = arguments.cfg is not None or arguments.resolve
    # The settings are not composed yet. This heuristic affects only the run time.
    uses_mlflow = not (show_config or arguments.dry_run or "tracking=false" in arguments.settings)
    with start_mlflow_worker(uses_mlflow) as worker:
        _run_jobs(arguments, show_config, worker)


def _run_jobs(arguments: Namespace, show_config: bool, mlflow_worker: Executor | None) -> None:
    # These imports overlap with the worker's import of MLflow.
    import yaml

    from tsablate.api import study as api
    from tsablate.cli.output import print_study_summary, show_progress
    from tsablate.config.composition.overrides import Override
    from tsablate.config.composition.study_config import compose_study
    from tsablate.config.composition.sweeps import expand_sweep

    config_dir = arguments.config_dir
    overrides = [Override.from_argument(argument) for argument in arguments.settings]
    if arguments.command == "run" and not any(override.key == "version" for override in overrides):
        raise ConfigError("`run` needs a version, as in: tsablate run version=v2.3")
    jobs = expand_sweep(overrides, config_dir) if arguments.multirun else [overrides]
    if show_config:
        for job in jobs:
            settings = compose_study(job, config_dir).shared_settings
            print(yaml.safe_dump(settings, sort_keys=False), end="")
        return
    if arguments.multirun:
        jobs = api.list_pending_sweep_jobs(jobs, config_dir)
    for job in jobs:
        request = api.prepare_request(job, config_dir)
        if arguments.multirun:
            logger.info(" ".join(request.study.command))
        if arguments.dry_run:
            print(api.describe_dry_run(request.study))
        else:
            record = api.execute_request(request, logger.warning, show_progress, mlflow_worker)
            print_study_summary(record, request.study.plan.config.study.tracking)
