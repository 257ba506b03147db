"""Finds the training loop in a stack, and tells from two stacks in a row whether a loop has begun another pass.

Nothing is traced. A loop is a backward jump in the bytecode, and it has repeated when its frame is at an earlier
instruction than it was.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import CodeType
from typing import NamedTuple

from .files import is_platform_file
from .stacks import Frame, Stack

_MAPPERS = frozenset({"map", "reduce", "starmap"})
_CLEAN_UP = frozenset({"POP_TOP", "LOAD_CONST", "STORE_FAST", "STORE_NAME", "DELETE_FAST", "DELETE_NAME"})


class Loop(NamedTuple):
    code: int  # The id of the code, which the interned stacks keep valid.
    first: int
    last: int
    says_backward: bool


class Move(NamedTuple):
    """What lies between two stacks."""

    is_training: bool  # The second is inside a training loop.
    repeats_training: bool
    repeats_other: bool  # Another loop of the user's or a package's, outside any module, has begun a pass.
    calls_again: bool  # A training loop calls a function again. That may be another pass, or `zip` at work.


@functools.lru_cache(maxsize=512)
def _spans(code: CodeType) -> list[tuple[int, int, bool]]:
    instructions = list(dis.get_instructions(code))
    spans: list[tuple[int, int]] = []
    after_handler = False
    for each in instructions:
        jumps_back = each.opcode in (*dis.hasjrel, *dis.hasjabs) and each.argval <= each.offset
        # Neither an `await` nor the way back from a handler, which newer Pythons put at the end, is a loop.
        if jumps_back and "NO_INTERRUPT" not in each.opname and not after_handler:
            first = each.argval
            for other in [span for span in spans if span[0] <= each.argval <= span[1]]:  # Such as a `continue`.
                first = min(first, other[0])
                spans.remove(other)
            spans.append((first, each.offset))
        if each.opname not in _CLEAN_UP:
            after_handler = each.opname == "POP_EXCEPT" and sys.version_info >= (3, 12)
    calls = [each.offset for each in instructions if each.argval == "backward"]
    return [(first, last, any(first <= call <= last for call in calls)) for first, last in sorted(spans)]


def loops_around(frame: Frame) -> list[Loop]:
    """From the outermost in."""
    return [Loop(id(frame.code), *span) for span in _spans(frame.code) if span[0] <= frame.offset <= span[1]]


def _parting(before: Stack, after: Stack) -> int:
    """How many outer frames two stacks have in common."""
    for depth, (first, second) in enumerate(zip(before.frames, after.frames)):
        if first.code is not second.code or first.offset != second.offset:
            return depth
    return min(len(before.frames), len(after.frames))


class TrainingLoops:
    """The loops that backward has been called in. PyTorch's own, as in L-BFGS or gradcheck, do not count."""

    def __init__(self, start: Stack, module_call: CodeType) -> None:
        self._around_recording = {loop for frame in start.frames for loop in loops_around(frame)}
        self._module_call = module_call
        self._loops: set[Loop] = set()
        self._calls: dict[Stack, tuple[int, Loop] | None] = {}
        self.moves: dict[tuple[Stack | None, Stack], Move] = {}

    def note_backward(self, stack: Stack, accumulates: bool) -> bool:
        """Returns whether the call is made by a training loop, and not merely somewhere below one."""
        if stack not in self._calls:
            self._calls[stack] = self._learn(stack, accumulates)
            self.moves.clear()
        return self._calls[stack] is not None

    def is_known(self, stack: Stack) -> bool:
        return stack in self._calls

    def _learn(self, stack: Stack, accumulates: bool) -> tuple[int, Loop] | None:
        loops = [(depth, loop) for depth, frame in enumerate(stack.frames) for loop in loops_around(frame)]
        loops = [each for each in loops if each[1] not in self._around_recording]
        counted = [each for each in loops if not is_platform_file(stack.frames[each[0]].code.co_filename)]
        # The inner loop of an attack or of meta-learning calls grad(), inside the loop that calls backward().
        outer = [each for each in counted if each[1].says_backward or each[1] in self._loops]
        if not accumulates and outer:
            counted = counted[: counted.index(outer[-1]) + 1]
        self._loops.update(loop for _, loop in counted)
        return counted[-1] if counted and counted[-1] == loops[-1] else None

    def shares_loop(self, stack: Stack, backward: Stack) -> bool:
        """Whether a stack lies in the innermost training loop of a backward call, reached by the same calls."""
        frames = [(depth, loop) for depth, frame in enumerate(backward.frames) for loop in loops_around(frame)]
        depth, loop = [each for each in frames if each[1] in self._loops][-1]
        is_deep_enough = len(stack.frames) > depth and _parting(stack, backward) >= depth
        return is_deep_enough and loop in loops_around(stack.frames[depth])

    def move(self, before: Stack | None, after: Stack) -> Move:
        if (before, after) not in self.moves:
            inside = bool(self._loops) and any(self._loops.intersection(loops_around(each)) for each in after.frames)
            repeats = (False, False, False) if before is None else self._repeats(before, after)
            self.moves[before, after] = Move(inside, *repeats)
        return self.moves[before, after]

    def _repeats(self, before: Stack, after: Stack) -> tuple[bool, bool, bool]:
        depth = _parting(before, after)
        if depth == min(len(before.frames), len(after.frames)):
            return False, False, False
        first, second = before.frames[depth], after.frames[depth]
        if first.code is not second.code or first.offset < second.offset:
            return False, False, False
        common = [loop for loop in loops_around(second) if first.offset <= loop.last]
        if common:
            is_training = common[-1] in self._loops
        else:
            # The function has been called again. That is the training loop's doing if this call leads to backward.
            is_training = any(_parting(after, call) >= depth for call in self._calls)
        in_module = any(frame.code is self._module_call for frame in after.frames[:depth])
        callers = after.frames[:depth]
        outer = [loop for frame in callers for loop in loops_around(frame)]
        is_direct = not common and bool(outer) and _MAPPERS.isdisjoint(callers[-1].code.co_names)
        return is_training, not is_training and not in_module, is_direct and outer[-1] in self._loops
