"""The time and peak memory of each command on recordings without values, of 100,000 ops and of ten times as many.

Usage: bench_scale.py [FOLDER]. The recordings take minutes to make; they are kept in FOLDER, if one is given.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SCRIPTS = Path(__file__).parent / "scripts"
BINARY = os.environ["RETROGRADE_BINARY"]
OPS = (100_000, 1_000_000)


@dataclass
class Cost:
    seconds: float
    elapsed: float
    megabytes: float
    output: str


def run_once(arguments, status):
    with tempfile.TemporaryFile("w+") as output:
        start = time.monotonic()
        process = subprocess.Popen([BINARY, *map(str, arguments)], stdout=output, stderr=subprocess.STDOUT)
        _, code, usage = os.wait4(process.pid, 0)
        output.seek(0)
        if os.waitstatus_to_exitcode(code) != status:
            raise RuntimeError(f"{arguments} ended with {os.waitstatus_to_exitcode(code)}: {output.read()}")
        return Cost(
            usage.ru_utime + usage.ru_stime, time.monotonic() - start, usage.ru_maxrss / 1024, output.read(1 << 16)
        )


def measure(*arguments, status):
    """The best of three, since a virtual machine's first touch of its memory can take as long as the work."""
    return min((run_once(arguments, status) for _ in range(3)), key=lambda cost: cost.elapsed)


def record(path, script, *arguments, values="0"):
    if not path.exists():
        command = [BINARY, "record", "--python", sys.executable, "--values", values, "--no-check", "-o", path]
        subprocess.run([*command, SCRIPTS / script, *map(str, arguments)], capture_output=True)
    return path


def commands(folder, ops):
    faulty = record(folder / f"faulty_{ops}.rgz", "long_graph.py", ops)
    fixed = record(folder / f"fixed_{ops}.rgz", "long_graph.py", ops, "--fixed")
    # A comparison needs values, so it gets the same program as a model file.
    script = folder / "model.py"
    source = (SCRIPTS / "long_graph.py").read_text()
    script.write_text(source.replace("sys.argv", repr(["", str(ops), "--fixed"])))
    return {
        "check": measure("check", "--json", faulty, status=1),
        "dump": measure("dump", fixed, status=0),
        "report": measure("report", "-o", folder / "report.html", faulty, status=0),
        "shrink": measure("shrink", "-o", folder / "repro.py", faulty, status=0),
        "compare": measure("compare", script, script, status=0),
        "partition": measure("partition", fixed, status=0),
    }


def main(folder):
    small, large = (commands(folder, ops) for ops in OPS)
    verdict = large["check"]
    findings = json.loads(verdict.output)["findings"]
    if [(finding["kind"], finding["node"]) for finding in findings] != [("saved-tensor-modified", "ExpBackward0")]:
        raise RuntimeError(f"the verdict is wrong: {findings}")
    print(f"The verdict on {OPS[1]:,} ops, best of three (targets 5 s and 1,024 MiB)")
    print(f"  {verdict.elapsed:.1f} s, {verdict.seconds:.1f} s of CPU time, {verdict.megabytes:.0f} MiB")
    print(f"From {OPS[0]:,} ops to {OPS[1]:,} (target: about 12 times at most)")
    for name, before in small.items():
        after = large[name]
        print(
            f"  {name:10}{after.seconds / before.seconds:5.1f} times the time ({after.seconds:4.1f} s),"
            f"{after.megabytes / before.megabytes:5.1f} times the memory ({after.megabytes:.0f} MiB)"
        )
    llama = measure("check", record(folder / "llama_7b.rgz", "llama_7b.py", values="512MB"), status=0)
    print(f"A step of a 7B Llama from the meta device: {llama.seconds:.2f} s, {llama.megabytes:.0f} MiB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary))
