"""Has the kernel refuse the writes that the shadow does not see: those of native code, and of other programs."""

from __future__ import annotations

import ctypes
import errno
import os
import re
import struct
import sys
from collections.abc import Iterable
from typing import Any

# Landlock, which Linux has from 5.13 on. A process may always use it to give up rights, and its children inherit that.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = 1
_PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE = 1 << 1
_MAKE_AND_REMOVE = sum(1 << bit for bit in range(4, 13))
_MOVE_BETWEEN_FOLDERS = 1 << 13  # From version 2 on. Before it, a fence forbids all such moves.
_TRUNCATE = 1 << 14  # From version 3 on.

# What libraries ask about the machine, and the compilers that torch.compile calls.
_HARMLESS = re.compile(r"(.*-)?(python[\d.]*|uname|ldconfig|lscpu|nvidia-smi|nvcc|ptxas|gcc|g\+\+|cc|c\+\+|clang\+*)")


def _system_call(number: int, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in (number, *arguments)]
    return int(ctypes.CDLL(None).syscall(*words))


def put_up_fence(writable: Iterable[str]) -> bool:
    """Returns whether this system can. It holds for the threads and processes that start from now on."""
    version = _system_call(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    if version < 2:
        return False
    rights = _WRITE_FILE | _MAKE_AND_REMOVE | _MOVE_BETWEEN_FOLDERS | (_TRUNCATE if version >= 3 else 0)
    ruleset = _system_call(_CREATE_RULESET, struct.pack("=Q", rights), 8, 0)
    if ruleset < 0:
        return False
    for path in filter(os.path.isdir, writable):
        folder = os.open(path, os.O_PATH)
        _system_call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, folder), 0)
        os.close(folder)
    ctypes.CDLL(None).prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    is_up = _system_call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return is_up


def refuse_other_programs() -> None:
    """Where there is no fence, nothing could hold their writes back."""

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"):
            return
        program = os.fsdecode(arguments[0])
        if event == "os.system" or not _HARMLESS.fullmatch(os.path.basename(program)):
            raise PermissionError(
                errno.EPERM, "a trial may not start this program on a system without Landlock", program
            )

    sys.addaudithook(audit)
