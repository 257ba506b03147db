"""By which the files of one job know each other, with no word passing between its processes."""

from __future__ import annotations

import hashlib
import os
import socket
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_LAUNCH_VARIABLES = ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "SLURM_JOB_ID", "WORLD_SIZE")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def launched_rank() -> tuple[int, int] | None:
    """The rank and the size of the world, if a launcher has given this process one among several."""
    rank, size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if rank.isdigit() and size.isdigit() and int(rank) < int(size) and int(size) > 1:
        return int(rank), int(size)
    return None


@dataclass
class Family:
    # A recorded parent's. Without one, ranks go by what their launcher has told them all.
    id: str | None = None
    launched: tuple[int, int] | None = field(default_factory=launched_rank)
    started: float = field(default_factory=time.time)
    children: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.is_child = self.id is not None
        names = (*_LAUNCH_VARIABLES, "MASTER_PORT") if self.launched else ()
        self._by_launcher = _digest(repr([os.environ.get(name) for name in names]))

    def name_child(self, path: Path, name: str, in_group: bool) -> tuple[Path, str]:
        """The file of a child, and the id that it shares with this process."""
        if self.id is None:
            self.id = self._by_launcher if self.launched or in_group else uuid.uuid4().hex[:16]
        child = path.with_name(f"{path.stem}.{name}{path.suffix}")
        while child.name in self.children:
            child = child.with_name(f"{child.stem}+{child.suffix}")
        self.children.append(child.name)
        return child, self.id

    def fields(self, rank: int | None, world_size: int) -> dict[str, Any] | None:
        """None for a process that runs alone. The rank is that in its process group, if it has joined one."""
        if rank is None and self.launched is not None:
            rank, world_size = self.launched
        if rank is None and self.id is None:
            return None
        return {
            "id": self.id or self._by_launcher,
            "rank": rank,
            "world_size": world_size,
            "launched": (self.launched is not None and not self.is_child) or None,
            "host": _digest(socket.gethostname()),
            "started": self.started,
            "written": time.time(),
            "children": list(self.children) or None,
        }
