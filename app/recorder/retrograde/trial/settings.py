"""What `retrograde fix` tells the processes of one run, and what they tell it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass

VARIABLE = "RETROGRADE_TRIAL"


@dataclass(frozen=True)
class Settings:
    # The run's own. It holds `settings.json`, and gets `files/`, `recordings/` and `progress`.
    folder: str
    # All that may really be written is below it, or in a cache.
    scratch: str
    # The user's sources, and the files that hold their patched bytes.
    patched: list[list[str]]
    # How many iterations to run; None for all.
    iterations: int | None
    # How long a quick program may go on after them.
    extra_seconds: float
    # A run and its trials start from the same random numbers, unless the program sets its own.
    seed: int
    values: int | None
    eager: bool
    own: list[str]

    @staticmethod
    def read() -> Settings:
        folder = os.environ[VARIABLE]
        with open(os.path.join(folder, "settings.json"), "rb") as file:
            return Settings(folder, **json.load(file))

    def writable(self) -> list[str]:
        """Devices and caches are left alone. No library expects to lose those, and native code writes them."""
        home = os.path.expanduser("~")
        caches = [os.path.join(home, name) for name in (".cache", ".triton", ".nv")]
        names = ("XDG_CACHE_HOME", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "HF_HOME")
        caches += [os.environ[name] for name in names if os.environ.get(name)]
        precious = [os.path.realpath(path) for path in (os.getcwd(), *(source for source, _ in self.patched))]
        places = [os.path.realpath(cache) for cache in caches if os.path.isdir(cache)]
        places = [place for place in places if not any(is_within(path, place) for path in precious)]
        return ["/dev", "/proc", "/sys", os.path.realpath(self.scratch), *places]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
