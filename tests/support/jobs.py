"""Runs jobs of several ranks, with gloo on the loopback address."""

import os
import subprocess
import sys

from support.paths import PACKAGE

ENVIRONMENT = {**os.environ, "PYTHONPATH": str(PACKAGE), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
RECORD = ["-m", "retrograde", "record"]


def torchrun(ranks):
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={ranks}"]


def record_job(folder, script, *arguments, ranks=None):
    """Without `ranks`, the script starts its own processes."""
    command = [*(torchrun(ranks) if ranks else [sys.executable]), *RECORD, script, *arguments]
    return subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True, timeout=300)
