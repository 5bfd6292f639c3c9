"""Monitor the capacity of a Dask cluster, whose workers pause near their memory limit."""

import time
from collections.abc import Collection
from typing import Any

PAUSE_TIMEOUT_SECONDS = 30.0  # time for a paused worker to spill data to disk and resume


class PausedWorkerError(Exception):
    """Paused workers block the remaining tasks."""


class ClusterMonitor:
    """Detects workers paused beyond `PAUSE_TIMEOUT_SECONDS`. `JobScheduler` polls it.

    Parameters
    ----------
    client
        A connected ``distributed.Client``.
    task_prefixes
        The prefixes of the keys of this client's tasks.
    """

    def __init__(self, client: Any, task_prefixes: tuple[str, ...]) -> None:
        self._client = client
        self._task_prefixes = task_prefixes
        self._blocked_since: dict[str, float] = {}  # by worker address

    def count_available_workers(self) -> int:
        """Return the number of unpaused workers, at least 1, or raise PausedWorkerError."""
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        paused_workers = {
            address: info for address, info in workers.items() if info["status"] == "paused"
        }
        # A task that is already executing continues, and may release the memory when it ends.
        blocked_addresses = [
            address for address, info in paused_workers.items() if not _is_executing(info)
        ]
        if 0 < len(blocked_addresses) < len(workers):
            # The Dask scheduler does not reassign the tasks assigned to a paused worker.
            task_keys = self._client.processing()
            blocked_addresses = [
                address
                for address in blocked_addresses
                if self._has_task(task_keys.get(address, ()))
            ]
        now = time.monotonic()
        self._blocked_since = {
            address: self._blocked_since.get(address, now) for address in blocked_addresses
        }
        for address, start_time in self._blocked_since.items():
            if now - start_time > PAUSE_TIMEOUT_SECONDS:
                raise PausedWorkerError(
                    f"the Dask worker {address} has been paused for over "
                    f"{PAUSE_TIMEOUT_SECONDS:g} s: it uses "
                    f"{paused_workers[address]['metrics']['memory'] / 2**20:,.0f} MiB of its "
                    f"{paused_workers[address]['memory_limit'] / 2**20:,.0f} MiB memory limit"
                )
        return max(1, len(workers) - len(paused_workers))

    def _has_task(self, keys: Collection[object]) -> bool:
        return any(str(key).startswith(self._task_prefixes) for key in keys)


def _is_executing(worker_info: dict[str, Any]) -> bool:
    return bool(worker_info["metrics"].get("task_counts", {}).get("executing"))
