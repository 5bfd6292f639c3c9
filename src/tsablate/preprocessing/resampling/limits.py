"""The checks, before any training, that a resampler is applicable and within its size limits."""

from tsablate.config.schema import ResamplerSettings
from tsablate.errors import ConfigError
from tsablate.preprocessing.resampling.resamplers import (
    CLASS_NAMES,
    RANDOM_RESAMPLERS,
    compute_class_targets,
)
from tsablate.preprocessing.windows import Samples

MAX_BYTES = 2 * 2**30
# imbalanced-learn's resamplers compare all pairs of rows. The limits are on rows² × columns.
DEFAULT_MAX_OPERATIONS = 2e13
MAX_OPERATIONS = {"smote": float("inf"), "smote_nc": 1e12, "smote_n": 3e11}


def check_resampler(samples: Samples, settings: ResamplerSettings) -> None:
    """Check that a resampler can run on the training rows.

    Parameters
    ----------
    samples
        The fold's data. Only the shape of its table is used.
    settings
        The ``resampler.*`` settings.

    Raises
    ------
    ConfigError
        If the feature types are unsupported, the minority class has too few rows, or the
        resampling exceeds a memory or time limit.
    """
    name = f"resampler={settings.name}"
    if settings.name == "smote_nc" and len(set(samples.nominal)) < 2:
        raise ConfigError(f"{name} needs both nominal and continuous features: set features=mixed")
    if settings.name == "smote_n" and not all(samples.nominal):
        raise ConfigError(f"{name} needs nominal features only: set features=nominal")
    minority_class, minority_count, target_count = compute_class_targets(samples, settings)
    if settings.name in RANDOM_RESAMPLERS or target_count == minority_count:
        return
    if minority_count <= settings.k_neighbors:
        raise ConfigError(
            f"{name} with k_neighbors={settings.k_neighbors} needs {settings.k_neighbors + 1} "
            f"training rows of the minority class ({CLASS_NAMES[minority_class]}), but there are "
            f"{minority_count}: lower resampler.k_neighbors or label.min_move"
        )
    row_count = target_count - minority_count  # the rows in memory simultaneously
    if settings.name != "smote":
        row_count += len(samples.train)
    max_operations = MAX_OPERATIONS.get(settings.name, DEFAULT_MAX_OPERATIONS)
    is_too_large = row_count * samples.flat_width * 4 > MAX_BYTES
    is_too_large |= row_count**2 * samples.flat_width > max_operations
    if settings.name == "smote_n":
        is_too_large |= minority_count**2 * 8 > MAX_BYTES  # it stores the full distance matrix
    if is_too_large:
        raise ConfigError(
            f"{name} on {row_count:,} rows of {samples.flat_width:,} columns exceeds its size "
            "limit: use fewer bars, a shorter window or a lower resampler.amount"
        )


def estimate_resampling_bytes(samples: Samples, settings: ResamplerSettings) -> int:
    """Estimate the peak memory use of resampling, in bytes."""
    if settings.name in RANDOM_RESAMPLERS:
        return 0
    _, minority_count, target_count = compute_class_targets(samples, settings)
    row_count = 3 * (target_count - minority_count)
    if settings.name != "smote":  # imbalanced-learn makes several copies of all rows
        row_count += 6 * len(samples.train)
    return 4 * row_count * samples.flat_width
