"""Imports PyTorch once, and then forks a process for each script that forked_runs.py asks it to run.

A request is a line of JSON on standard input, and its answer a line with the exit status. A child leaves the loop
and ends as any Python program does, after its threads and exit handlers.
"""

import atexit
import builtins
import gc
import json
import os
import signal
import sys
from pathlib import Path
from types import ModuleType

SECONDS_ALLOWED = 600


class Exit:
    """Ends a child without tearing down PyTorch's modules, which takes longer than most scripts do."""

    def __init__(self):
        self.status = 0
        self.exit_at_once = os._exit  # The recorder replaces it.
        atexit.register(self)  # The first to be registered is the last to run.

    def __call__(self):
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        if self.status < 0:
            signal.signal(-self.status, signal.SIG_DFL)
            signal.raise_signal(-self.status)
        self.exit_at_once(self.status)


def status_after(error):
    if isinstance(error, KeyboardInterrupt):
        return -signal.SIGINT
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code % 256
    return 0 if isinstance(error, SystemExit) and error.code is None else 1


def wait_for(child):
    earlier = signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(SECONDS_ALLOWED)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    in_time = signal.alarm(0) > 0
    signal.signal(signal.SIGALRM, earlier)
    return status if in_time else None


def serve():
    """Returns in each child with its request, and in the server with None when there are no more."""
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            return json.loads(line)
        print(json.dumps(wait_for(child)), flush=True)
    return None


def run_plainly(script, arguments):
    path = os.path.abspath(script)
    sys.argv = [script, *arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(script))
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__file__=path, __builtins__=builtins)
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))


def run_recorded(script, arguments, options):
    from retrograde.cli import main

    sys.argv = ["retrograde", "record", "--quiet", *options, script, *arguments]
    main()


def run(request, ending):
    results = Path(request["results"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(results / name, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(request["folder"])
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(results / "inductor")
    os.environ["PYTHONPATH"] = os.pathsep.join(request["libraries"])
    sys.path[:1] = [request["folder"], *request["libraries"]]
    if request["device"] == "default":
        sys.modules["torch"].set_default_device("cuda")
    elif request["device"] == "mps":
        sys.modules["pretend_cuda"].add_kernels_of_mps()
    # The traceback would hold this file's frames. The error is reported by itself.
    sys.excepthook = lambda *_: None
    try:
        if request["record"] is None:
            run_plainly(request["script"], request["arguments"])
        else:
            run_recorded(request["script"], request["arguments"], request["record"])
    except BaseException as error:
        ending.status = status_after(error)
        if ending.status != 0:
            (results / "error").write_text(f"{type(error).__name__}: {error}")
        raise


def main():
    ending = Exit()
    if "PRETEND_LIBRARY" in os.environ:
        import pretend_cuda  # noqa: F401
    import torch._dynamo  # noqa: F401

    gc.freeze()  # Or each child's collector would copy all these pages.
    if request := serve():
        run(request, ending)


if __name__ == "__main__":
    main()
