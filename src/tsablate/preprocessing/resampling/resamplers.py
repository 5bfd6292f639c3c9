"""Resampling of training rows with imbalanced-learn: SMOTE, its variants, and random sampling."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from tsablate.arrays import IntArray
from tsablate.config.schema import ResamplerSettings
from tsablate.errors import ConfigError
from tsablate.preprocessing.windows import ResamplingResult, Samples

if TYPE_CHECKING:
    from tsablate.preprocessing.resampling.smote import SmoteDraws

CLASS_NAMES = ("down", "up")
RANDOM_RESAMPLERS = ("random_over", "random_under")  # these select real rows, and synthesise none
MAX_MINORITY_FRACTION = 0.55  # of the resampled rows; above it, the imbalance is reversed
OPERATIONS_PER_PARTITION = 10**12  # multiplications in a neighbour search: about one minute


def compute_class_targets(samples: Samples, settings: ResamplerSettings) -> tuple[int, int, int]:
    """Return the minority class, its training row count, and its row count after oversampling."""
    counts = np.bincount(samples.labels[samples.train].astype(np.int64), minlength=2)
    minority_class = int(counts.argmin())
    minority_count = int(counts.min())
    if settings.amount is None:
        return minority_class, minority_count, int(counts.max())
    return (
        minority_class,
        minority_count,
        minority_count + int(minority_count * settings.amount / 100),
    )


def count_search_partitions(samples: Samples, settings: ResamplerSettings) -> int:
    """Count the parallel jobs for the neighbour search. Only ``smote`` can be partitioned."""
    if settings.name != "smote":
        return 1
    _, minority_count, target_count = compute_class_targets(samples, settings)
    query_count = min(target_count - minority_count, minority_count)
    operation_count = query_count * minority_count * samples.flat_width
    return max(1, math.ceil(operation_count / OPERATIONS_PER_PARTITION))


def search_partition(
    samples: Samples, settings: ResamplerSettings, seed: int, partition: int, partition_count: int
) -> IntArray:
    """Run one partition of SMOTE's neighbour search, for `resample_training_rows`."""
    return _make_smote_draws(samples, settings, seed).find_neighbours(partition, partition_count)


def resample_training_rows(
    samples: Samples, settings: ResamplerSettings, seed: int, neighbours: Sequence[IntArray] = ()
) -> ResamplingResult:
    """Resample the training rows once for all members, in the layout of `Samples.get_flat_rows`.

    Parameters
    ----------
    samples
        The fold's data.
    settings
        The ``resampler.*`` settings.
    seed
        The seed of the resampler's random draws.
    neighbours
        The result of `search_partition` for each partition. If empty, this function runs it.

    Returns
    -------
    ResamplingResult
        Its ``note`` describes any unexpected class counts.

    Raises
    ------
    ConfigError
        If the resampler deletes every row of one class.
    """
    result = _run_resampler(samples, settings, seed, neighbours)
    return replace(result, note=result.note or _describe_outcome(samples, settings, result))


def _make_smote_draws(samples: Samples, settings: ResamplerSettings, seed: int) -> "SmoteDraws":
    from tsablate.preprocessing.resampling.smote import SmoteDraws  # imblearn is slow to import

    minority_class, _, target_count = compute_class_targets(samples, settings)
    return SmoteDraws(samples, minority_class, target_count, settings.k_neighbors, seed)


def _describe_outcome(
    samples: Samples, settings: ResamplerSettings, result: ResamplingResult
) -> str:
    """Return a warning if ``result`` drops most real rows, adds too few, or inverts the classes.

    It contains no counts, so that fits with the same outcome share one notice.
    """
    minority_class, minority_count, target_count = compute_class_targets(samples, settings)
    requested_count = target_count - minority_count
    labels = np.concatenate([samples.labels[result.real_rows], result.synthetic_labels])
    outcomes = []
    if settings.name != "random_under" and len(result.real_rows) < len(samples.train) / 2:
        outcomes.append("deleted more than half of the real training rows")
    if settings.name == "adasyn" and len(result.synthetic_rows) < requested_count / 2:
        outcomes.append("added less than half of the requested rows")
    if np.mean(labels == minority_class) > MAX_MINORITY_FRACTION:
        outcomes.append("made the minority class the larger class")
    if not outcomes:
        return ""
    return f"{settings.name} {' and '.join(outcomes)}: classes.csv has the counts."


def _run_resampler(
    samples: Samples, settings: ResamplerSettings, seed: int, neighbours: Sequence[IntArray]
) -> ResamplingResult:
    def skip_resampling(reason: str) -> ResamplingResult:
        note = f"{settings.name} added no rows: {reason}."
        return ResamplingResult.from_real_rows(samples, samples.train, note)

    minority_class, minority_count, target_count = compute_class_targets(samples, settings)
    if target_count == minority_count:
        return skip_resampling("the minority class already has the rows asked for")
    if settings.name == "smote":  # imblearn's SMOTE would query every minority row
        return _make_smote_draws(samples, settings, seed).build_result(neighbours)

    labels = samples.labels[samples.train].astype(np.int64)
    sampler = _build_sampler(samples, settings, {minority_class: target_count}, seed)
    if settings.name in RANDOM_RESAMPLERS:
        sampler.fit_resample(samples.train[:, None], labels)
        return ResamplingResult.from_real_rows(samples, samples.train[sampler.sample_indices_])

    try:
        rows, resampled_labels = sampler.fit_resample(samples.get_flat_rows(samples.train), labels)
    except (ValueError, RuntimeError) as error:
        if "No samples will be generated" in str(error):
            return skip_resampling("the classes are too nearly balanced for it")
        if "ADASYN is not suited" in str(error):
            return skip_resampling("no minority row borders on the other class")
        raise
    # ADASYN rounds each row's sample count separately, which can nearly double the total.
    excess_count = np.count_nonzero(resampled_labels == minority_class) - target_count
    if settings.name == "adasyn" and excess_count > 0:
        synthetic_indices = np.arange(len(labels), len(rows))
        excess_indices = np.random.default_rng(seed).choice(
            synthetic_indices, excess_count, replace=False
        )
        rows = np.delete(rows, excess_indices, axis=0)
        resampled_labels = np.delete(resampled_labels, excess_indices)
    # Synthetic rows are appended to the real ones. A cleaning step then selects among all of them.
    cleaner = getattr(sampler, "tomek_", None) or getattr(sampler, "enn_", None)
    indices: IntArray = np.arange(len(rows)) if cleaner is None else cleaner.sample_indices_
    is_real = indices < len(labels)
    if cleaner is None and is_real.all():
        return skip_resampling("it found no minority row to draw from")
    if len(np.unique(resampled_labels)) < 2:
        raise ConfigError(
            f"resampler={settings.name} deleted every row of one class: choose another resampler"
        )
    return ResamplingResult(
        real_rows=samples.train[indices[is_real]],
        synthetic_rows=rows[~is_real].astype(np.float32),
        synthetic_labels=resampled_labels[~is_real].astype(np.float32),
        parents=np.empty((0, 2), np.int64),
    )


def _build_sampler(
    samples: Samples, settings: ResamplerSettings, target_counts: dict[int, int], seed: int
) -> Any:
    from imblearn import combine, over_sampling, under_sampling

    if settings.name == "random_under":
        return under_sampling.RandomUnderSampler(random_state=seed)
    options = {"sampling_strategy": target_counts, "random_state": seed}
    smote_options = options | {"k_neighbors": settings.k_neighbors}
    nominal_columns = np.flatnonzero(np.tile(samples.nominal, samples.window + 1)).tolist()
    return {
        "borderline": over_sampling.BorderlineSMOTE(**smote_options),
        "adasyn": over_sampling.ADASYN(n_neighbors=settings.k_neighbors, **options),
        "smote_tomek": combine.SMOTETomek(smote=over_sampling.SMOTE(**smote_options)),
        "smote_enn": combine.SMOTEENN(smote=over_sampling.SMOTE(**smote_options)),
        "smote_nc": over_sampling.SMOTENC(nominal_columns, **smote_options),
        "smote_n": over_sampling.SMOTEN(**smote_options),
        "random_over": over_sampling.RandomOverSampler(**options),
    }[settings.name]
