"""The job types of a study. Only `PredictJob` receives test rows, without their labels."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from tsablate.arrays import Float32Array, FloatArray, IntArray
from tsablate.config.schema import ResamplerSettings
from tsablate.execution.jobs import Job, JobMetadata, StoreBlob
from tsablate.execution.user_code.source_code import SourceSnapshot
from tsablate.models.protocol import FitResult, ModelAdapter
from tsablate.preprocessing.datasets import PredictionInput, TrainingDataset
from tsablate.preprocessing.resampling.limits import estimate_resampling_bytes
from tsablate.preprocessing.resampling.resamplers import (
    count_search_partitions,
    resample_training_rows,
    search_partition,
)
from tsablate.preprocessing.resampling.synthetic_rows import (
    SyntheticRowStatistics,
    analyse_synthetic_rows,
)
from tsablate.preprocessing.windows import ResamplingResult, Samples, TrainingSet

WORKER_BASE_BYTES = 2**30  # a worker with TensorFlow loaded


class _DatasetJob(Job):
    """A job whose first input is a `TrainingDataset`."""

    @property
    def sample_metadata(self) -> Samples:
        return cast(TrainingDataset, self.inputs[0]).sample_metadata

    def estimate_memory(self) -> int:
        size_bytes = WORKER_BASE_BYTES + 8 * self.sample_metadata.table.nbytes
        return max([size_bytes, *(job.estimate_memory() for job in self.dependencies.values())])


@dataclass(frozen=True, eq=False)
class _ResamplerJob(_DatasetJob):
    settings: ResamplerSettings
    seed: int

    metadata = JobMetadata(
        "the resampling",
        resample_training_rows.__module__,
        ("imbalanced-learn", "scikit-learn", "scipy"),
    )

    def get_parameters(self) -> object:
        return self.settings.model_dump_json(), self.seed


@dataclass(frozen=True)
class NeighbourIndices:
    """The result of a `NeighbourSearchJob`."""

    rows: IntArray


@dataclass(frozen=True, eq=False)
class NeighbourSearchJob(_ResamplerJob):
    """One partition of a large nearest-neighbour search, which workers run in parallel."""

    part_index: int
    part_count: int

    result_type = NeighbourIndices

    def get_parameters(self) -> object:
        """Return the resampler's parameters and the partition."""
        return super().get_parameters(), self.part_index, self.part_count

    def compute_result(self, samples: Samples) -> NeighbourIndices:
        """Find the neighbours of this partition's rows."""
        return NeighbourIndices(
            search_partition(samples, self.settings, self.seed, self.part_index, self.part_count)
        )


@dataclass(frozen=True)
class ResampleSummary:
    """The row counts after resampling, and the resampler's note, if any."""

    class_counts: tuple[int, int]  # down, up
    synthetic_count: int
    note: str


class ResampleJob(_ResamplerJob):
    """Resamples the training rows. Any further inputs are the partitions of its search."""

    result_type = ResamplingResult

    @classmethod
    def from_dataset(
        cls, dataset: TrainingDataset, settings: ResamplerSettings, seed: int
    ) -> "ResampleJob":
        """Create the job, with a `NeighbourSearchJob` per partition if there are several."""
        count = count_search_partitions(dataset.sample_metadata, settings)
        indices = range(count) if count > 1 else ()
        searches = [
            NeighbourSearchJob((dataset,), settings, seed, index, count) for index in indices
        ]
        return cls((dataset, *searches), settings, seed)

    def estimate_memory(self) -> int:
        """Estimate the bytes for the dataset and the resampler."""
        resampling_bytes = estimate_resampling_bytes(self.sample_metadata, self.settings)
        return super().estimate_memory() + resampling_bytes

    def compute_result(self, samples: Samples, *partitions: NeighbourIndices) -> ResamplingResult:
        """Resample, with the neighbours in ``partitions`` if there are any."""
        neighbours = [partition.rows for partition in partitions]
        return resample_training_rows(samples, self.settings, self.seed, neighbours)

    def summarize_result(self, result: ResamplingResult, store_blob: StoreBlob) -> ResampleSummary:
        """Count the rows of each class."""
        real_labels = self.sample_metadata.labels[result.real_rows]
        labels = np.concatenate([real_labels, result.synthetic_labels])
        up_count = int(np.count_nonzero(labels))
        class_counts = len(labels) - up_count, up_count
        return ResampleSummary(class_counts, len(result.synthetic_rows), result.note)


class SyntheticRowAnalysisJob(_DatasetJob):
    """Compares the synthetic rows of a `ResampleJob` with the real rows."""

    result_type = SyntheticRowStatistics
    metadata = JobMetadata("the resampling", analyse_synthetic_rows.__module__)
    compute_result = staticmethod(analyse_synthetic_rows)


@dataclass(frozen=True, eq=False)
class MemberJob(Job):
    """A job that runs one ensemble member."""

    member: ModelAdapter[Any]
    code: SourceSnapshot | None  # None unless the user defines the member

    cost_ratio: ClassVar[float] = 1.0  # relative to the cost of the member's fit

    @property
    def metadata(self) -> JobMetadata:
        """The job's title, code, libraries and relative cost."""
        member = self.member
        libraries = (*member.libraries, *(self.code.distributions if self.code else ()))
        cost = self.cost_ratio * member.cost
        return JobMetadata(
            member.title, member.__module__, libraries, cost, runs_user_code=bool(self.code)
        )

    def estimate_memory(self) -> int:
        """Return the estimate of the `FitJob` that is the first input, in bytes."""
        return cast(Job, self.inputs[0]).estimate_memory()

    def _activate_code(self) -> AbstractContextManager[object]:
        return self.code.activate_imports() if self.code else nullcontext()


@dataclass(frozen=True)
class FitSummary:
    """A `FitResult` whose serialized model is read on demand."""

    p_validation: Float32Array
    curve: FloatArray
    best_step: int
    final_learning_rate: float
    read_model: Callable[[], bytes]  # thousands of models would not fit in memory


@dataclass(frozen=True, eq=False)
class FitJob(_DatasetJob, MemberJob):
    """Fits a member. Its inputs are a `TrainingDataset` and optionally a `ResampleJob`."""

    balanced: bool  # class_weight=balanced
    seed: int

    result_type = FitResult

    def get_parameters(self) -> object:
        """Return the member's settings, the class weighting, the seed and the code's digest."""
        digest = self.code.digest if self.code else None
        return self.member.get_parameters(), self.balanced, self.seed, digest

    def estimate_memory(self) -> int:
        """Estimate the bytes for the dataset and the member."""
        return super().estimate_memory() + self.member.estimate_memory(self.sample_metadata)

    def compute_result(
        self, samples: Samples, resampled: ResamplingResult | None = None
    ) -> FitResult:
        """Fit the member on the training rows."""
        with self._activate_code():
            return self.member.fit(TrainingSet(samples, resampled, self.balanced), self.seed)

    def summarize_result(self, fit: FitResult, store_blob: StoreBlob) -> FitSummary:
        """Move the serialized model to the blob store."""
        read_model = store_blob(fit.model)
        return FitSummary(
            fit.p_validation, fit.curve, fit.best_step, fit.final_learning_rate, read_model
        )


@dataclass(frozen=True)
class PredictResult:
    """A member's probabilities of an up move."""

    p: Float32Array


class PredictJob(MemberJob):
    """Predicts the test rows. Its inputs are a `FitJob` and a `PredictionDataset`."""

    result_type = PredictResult
    is_fused = True
    cost_ratio = 0.02

    def compute_result(self, fit: FitResult, test: PredictionInput) -> PredictResult:
        """Predict with the fitted model if it is in memory, or else deserialize it."""
        with self._activate_code():
            predict = fit.predictor or self.member.load(fit.model)
            return PredictResult(predict(test.table, test.rows))
