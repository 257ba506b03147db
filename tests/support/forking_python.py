"""An interpreter for `retrograde fix --python` that forks its runs from one process which has imported PyTorch.

Run with a socket's path, this file is that process. `forking_python` gives the program that stands for Python.
"""

import contextlib
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys

CLIENT = """\
#!{python} -IS
import json, os, signal, socket, sys
server = socket.socket(socket.AF_UNIX)
server.connect({address!r})
socket.send_fds(server, [b"!"], [0, 1, 2])
server.sendall(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]).encode() + b"\\n")
signal.signal(signal.SIGTERM, lambda *_: server.send(b"!"))
sys.exit(int(server.recv(16)))
"""


@contextlib.contextmanager
def forking_python(folder):
    address, program = str(folder / "socket"), folder / "python"
    program.write_text(CLIENT.format(python=sys.executable, address=address))
    program.chmod(0o755)
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__, address], env=environment, **pipes) as server:
        assert server.stdout.readline(), "the process that forks the runs has ended"
        yield program


def run_script(arguments, folder, environment, descriptors):
    import tempfile

    from support.fork_server import Exit, status_after

    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.dont_write_bytecode = True
    sys.path[1:1] = environment["PYTHONPATH"].split(os.pathsep)[1:]
    sys.argv = arguments
    ending = Exit()
    try:
        runpy.run_path(arguments[0], run_name="__main__")
    except BaseException as error:
        ending.status = status_after(error)
        raise


def watch(child, client):
    """Passes on a request to end, and ends the run if its client has gone."""
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([client], [], [], 0.02)[0]:
            os.kill(child, signal.SIGTERM if client.recv(1) else signal.SIGKILL)
    with contextlib.suppress(OSError):
        client.send(b"%d" % (os.waitstatus_to_exitcode(ended[1]) % 256))
    os._exit(0)


def serve(address):
    sys.path[0] = os.path.dirname(os.path.dirname(__file__))
    import torch._dynamo  # noqa: F401

    gc.freeze()
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    # Its input closes when the tests end.
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if os.fork() != 0:
            client.close()
            continue
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        descriptors = socket.recv_fds(client, 1, 3)[1]
        request = json.loads(client.makefile().readline())
        if child := os.fork():
            watch(child, client)
        run_script(*request, descriptors)
        return


if __name__ == "__main__":
    serve(sys.argv[1])
