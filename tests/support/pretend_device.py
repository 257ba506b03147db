"""Builds the pretend CUDA device of tests/devices against the PyTorch that runs the tests."""

import fcntl
import functools
import hashlib
import importlib.metadata
import importlib.util
import subprocess
import sys
from pathlib import Path

from support.paths import ROOT

SOURCE = ROOT / "tests/devices/pretend_cuda.cpp"
PACKAGES = ROOT / "tests/devices/site-packages"
_TORCH = Path(importlib.util.find_spec("torch").origin).parent
# A wheel has the headers in its package, and conda has them in the environment's folder.
FLAGS = ["-std=c++20", f"-isystem{_TORCH}/include", f"-idirafter{sys.prefix}/include"]


def is_possible():
    """A build of PyTorch that has CUDA leaves no room for another."""
    return not (_TORCH / "lib/libtorch_cuda.so").exists()


@functools.cache
def library():
    key = hashlib.sha256(SOURCE.read_bytes() + f"{_TORCH} {importlib.metadata.version('torch')}".encode())
    path = ROOT / f"build/pretend_cuda/{key.hexdigest()[:16]}.so"
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # conda's PyTorch needs conda's C++ library, which is newer than the system's.
            libraries = [f"-L{_TORCH}/lib", f"-Wl,-rpath,{_TORCH}/lib:{sys.prefix}/lib", "-ltorch_cpu", "-lc10"]
            subprocess.run(["g++", "-shared", "-fPIC", *FLAGS, SOURCE, *libraries, "-o", path], check=True)
    return path
