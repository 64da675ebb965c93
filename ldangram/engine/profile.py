"""Time, memory and disk use for each stage, sampled on a background thread."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from ..store import Summary, disk_use

_SECONDS_BETWEEN_SAMPLES = 0.05
_SAMPLES_BETWEEN_DISK_SCANS = 10
_MAX_SAMPLES = 4000


class Profiler:
    """Records each stage's time and peaks. Disk use, being slow to scan, is that of `folders`."""

    def __init__(self, folders: list[Path]) -> None:
        self.stages: list[Summary] = []
        self._folders = folders
        self._samples: list[list[float]] = []
        self._started = time.monotonic()
        self._process = psutil.Process()
        self._disk = 0

    @contextmanager
    def stage(self, name: str) -> Iterator[Summary]:
        """Measure the block. The record that it gives is complete once the block ends."""
        started = time.monotonic()
        record: Summary = {"stage": name, "start": round(started - self._started, 3)}
        done = threading.Event()

        def watch() -> None:
            count = 0
            while not done.wait(_SECONDS_BETWEEN_SAMPLES):
                count += 1
                self._sample(record, scan_disk=count % _SAMPLES_BETWEEN_DISK_SCANS == 0)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield record
        finally:
            done.set()
            watcher.join()
            self._sample(record, scan_disk=True)
            record["seconds"] = round(time.monotonic() - started, 3)
            self.stages.append(record)

    def _sample(self, record: Summary, scan_disk: bool) -> None:
        if scan_disk:
            self._disk = sum(map(disk_use, self._folders))
        memory = self._process.memory_info()
        mapped = getattr(memory, "shared", 0)  # Only Linux tells mapped from anonymous.
        now = {"rss": memory.rss, "anonymous": memory.rss - mapped, "mapped": mapped}
        for name, value in (now | {"disk": self._disk} if self._folders else now).items():
            record[f"peak_{name}"] = max(record.get(f"peak_{name}", 0), value)
        seconds = round(time.monotonic() - self._started, 3)
        self._samples.append([seconds, now["anonymous"], mapped, self._disk])
        if len(self._samples) > 2 * _MAX_SAMPLES:
            self._thin_samples()

    def _thin_samples(self) -> None:
        """Keep the sample of highest RSS in each of `_MAX_SAMPLES` equal periods."""
        period = self._samples[-1][0] / _MAX_SAMPLES
        by_rss = sorted(self._samples, key=lambda sample: sample[1] + sample[2])
        self._samples = sorted({sample[0] // period: sample for sample in by_rss}.values())

    def resume(self, path: Path) -> None:
        """Go on from the profile that a stopped run saved."""
        saved = json.loads(path.read_text())
        self.stages, self._samples = saved["stages"], saved["samples"]
        self._started -= self._samples[-1][0]

    def save(self, path: Path, budget_bytes: int) -> None:
        profile = {
            "budget": budget_bytes,
            "stages": self.stages,
            "sample_columns": ["seconds", "anonymous", "mapped", "disk"],
            "samples": self._samples,
        }
        path.write_text(json.dumps(profile) + "\n")
