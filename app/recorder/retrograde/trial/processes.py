"""What each Python process of a trial does before the user's code runs."""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from typing import NoReturn

from ..runner import prepare_run
from ..session import RecordingError
from ..source.commands import split_command_line
from ..source.files import is_user_file
from .fence import put_up_fence, refuse_other_programs
from .file_calls import FileCalls
from .native_files import redirect_libraries
from .recording import TrialRecording
from .settings import Settings
from .shadow import Shadow

ENTRY = os.path.join(os.path.dirname(__file__), "startup", "enter_trial.py")
UNUSABLE_INPUT = 2


def _shadow_of(settings: Settings) -> Shadow:
    return Shadow(os.path.join(os.path.realpath(settings.folder), "files"), settings.writable())


@functools.cache
def hold_writes_back() -> None:
    settings = Settings.read()
    if os.path.exists(os.path.join(settings.folder, "unfenced")):
        refuse_other_programs()
    calls = FileCalls(_shadow_of(settings))
    calls.install()
    redirect_libraries(calls)


def begin_trial(settings: Settings) -> None:
    """In the first process only."""
    shadow = _shadow_of(settings)
    for source, contents in settings.patched:
        shadow.substitute(source, contents)
    if not put_up_fence(settings.writable()):
        with open(os.path.join(settings.folder, "unfenced"), "w"):
            pass


def join_trial() -> None:
    """In a process that a launcher or the script has started. One that runs the user's code starts again, recorded."""
    flags, command = split_command_line(_own_command_line()[1:])
    if command[:1] == [ENTRY]:
        return
    if _is_users(command):
        how = ["module", *command[1:]] if command[0] == "-m" else ["script", *command]
        os.execv(sys.executable, [sys.executable, *flags, ENTRY, "again", *how])
    hold_writes_back()


def _own_command_line() -> list[str]:
    with open("/proc/self/cmdline", "rb") as file:
        return [os.fsdecode(argument) for argument in file.read().split(b"\0")[:-1]]


def _is_users(command: list[str]) -> bool:
    if command[:1] != ["-m"]:
        return bool(command) and os.path.isfile(command[0]) and is_user_file(os.path.abspath(command[0]))
    top = command[1].partition(".")[0] if len(command) > 1 else ""
    if os.path.isdir(top) or os.path.isfile(top + ".py"):
        return True
    spec = importlib.util.find_spec(top) if top else None
    return spec is not None and spec.origin is not None and is_user_file(spec.origin)


def main() -> NoReturn:
    """`first` or `again`; then `script`, `module` or `launcher`; then the command."""
    turn, how, *command = sys.argv[1:]
    settings = Settings.read()
    if turn == "first":
        begin_trial(settings)
    try:
        if how == "launcher":
            os.execvp(command[0], command)
        hold_writes_back()
        launch = prepare_run(TrialRecording(settings), command, is_module=how == "module", announce=False)
    except (RecordingError, OSError) as error:
        reason = f"cannot run {command[0]}: {error.strerror}" if isinstance(error, OSError) else error
        print(reason, file=sys.stderr)
        sys.exit(UNUSABLE_INPUT)
    launch()
    sys.exit(0)
