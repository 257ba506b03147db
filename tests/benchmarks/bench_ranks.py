"""The time and peak memory of one verdict for many ranks, whose files are rewritten from those of a real job."""

import json
import sys
import tempfile
import zipfile
from pathlib import Path

from bench_scale import measure

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.jobs import record_job
from support.paths import CASES

RANKS = (102, 1024)


def rewritten(source, target, rank, world_size):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            data = old.read(name)
            if name == "manifest.json":
                manifest = json.loads(data)
                job = manifest["job"]
                job.update(rank=rank, world_size=world_size)
                for group in job["groups"]:
                    group["ranks"] = list(range(world_size))
                data = json.dumps(manifest)
            new.writestr(name, data)
    return target


def verdict_for(folder, world_size, faulty, innocent):
    """The faulty rank is far from the first."""
    culprit = world_size * 2 // 3
    files = [
        rewritten(faulty if rank == culprit else innocent, folder / f"{world_size}.rank{rank}.rgz", rank, world_size)
        for rank in range(world_size)
    ]
    cost = measure("check", *files, status=1)
    if f"ank {culprit}" not in cost.output:
        raise RuntimeError(f"rank {culprit} is not blamed: {cost.output}")
    return cost


def main(folder):
    record_job(folder, CASES / "ranks/nan_from_one_rank.py", ranks=2)
    small, large = (verdict_for(folder, size, folder / "run.rank1.rgz", folder / "run.rank0.rgz") for size in RANKS)
    print(
        f"The verdict on {RANKS[1]:,} ranks: {large.elapsed:.2f} s, {large.megabytes:.0f} MiB (targets 10 s and 1 GB)"
    )
    print(f"From {RANKS[0]} ranks: {large.seconds / small.seconds:.1f} times the time (target: about 12 at most)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
