"""Interned Python stacks."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple

from .files import Sources, function_name, is_own_file, is_runner, is_user_file

_STORES = frozenset({"STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF", "STORE_FAST_LOAD_FAST"})
_AFTERMATH = ("POP_TOP", "RETURN_VALUE")
_CACHE = dis.opmap.get("CACHE")
_PRECALL = dis.opmap.get("PRECALL")
_PRECALL_BYTES = 4


class Position(NamedTuple):
    """Lines count from 1 and columns, in UTF-8 bytes, from 0. Columns are unknown before Python 3.11."""

    line: int
    end_line: int
    column: int | None
    end_column: int | None


class Frame(NamedTuple):
    code: CodeType
    offset: int

    @staticmethod
    def at(code: CodeType, positions: Any, line: int) -> Frame:
        """That of an instruction which Dynamo has read, and whose offset it may have changed."""
        offsets = _offsets(code)
        return Frame(code, offsets.get(tuple(positions or ()), offsets.get(line, -1)))

    def position(self) -> Position:
        if hasattr(self.code, "co_positions") and self.offset >= 0:
            line, end_line, column, end_column = next(
                itertools.islice(self.code.co_positions(), self.offset // 2, None)
            )
            if line is not None:
                return Position(line, end_line or line, column, end_column)
        line = self.code.co_firstlineno
        for start, number in dis.findlinestarts(self.code):
            if start <= self.offset and number is not None:
                line = number
        return Position(line, line, None, None)

    def settled(self) -> Frame:
        """As Python specialises a call, it gives other offsets for it."""
        code, offset = self.code.co_code, self.offset
        while offset > 0 and code[offset] == _CACHE:
            offset -= 2
        return Frame(self.code, offset + _PRECALL_BYTES if offset >= 0 and code[offset] == _PRECALL else offset)

    def assigned_name(self) -> str | None:
        """The variable that receives the result of the running instruction, if one does."""
        for instruction in _instructions(self.code):
            if instruction.offset > self.offset and instruction.opname not in ("CALL", "EXTENDED_ARG"):
                if instruction.opname not in _STORES:
                    return None
                name = instruction.argval
                return str(name[0] if isinstance(name, tuple) else name)
        return None


@functools.lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


@functools.lru_cache(maxsize=256)
def _offsets(code: CodeType) -> dict[object, int]:
    """By line, and by the positions of an instruction. Of several with the same, the last does the work."""
    offsets: dict[object, int] = {line: start for start, line in dis.findlinestarts(code)}
    for instruction in _instructions(code):
        if (positions := getattr(instruction, "positions", None)) and instruction.opname not in _AFTERMATH:
            offsets[tuple(positions)] = instruction.offset
    return offsets


class Stack:
    """Frames from the outermost in, without the recorder's own. Equal stacks are one object."""

    __slots__ = ("frames",)

    def __init__(self, frames: list[Frame]) -> None:
        self.frames = frames

    def innermost_user_frame(self) -> Frame | None:
        return next((frame for frame in reversed(self.frames) if is_user_file(frame.code.co_filename)), None)


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


def inward(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


class Stacks:
    def __init__(self, module_call: CodeType, sources: Sources) -> None:
        self._module_call = module_call
        self.sources = sources
        self._interned: dict[tuple[int, ...], Stack] = {}
        self._by_shown_frames: dict[tuple[int, ...], Stack] = {}
        self._codes: dict[int, CodeType] = {}  # Keeps valid the ids that stacks are interned by.

    def capture(self, innermost: FrameType) -> tuple[Stack, FrameType | None]:
        """The stack that ends at a frame, and the frame of the innermost module call in it."""
        key = []
        module_call = self._module_call
        module_frame = None
        frame: FrameType | None = innermost
        while frame is not None:
            code = frame.f_code
            if code is module_call and module_frame is None:
                module_frame = frame
            key.append(id(code))
            key.append(frame.f_lasti)
            frame = frame.f_back
        stack = self._interned.get(tuple(key))
        if stack is None:
            stack = self._intern([Frame(each.f_code, each.f_lasti) for each in outward(innermost)][::-1])
        return stack, module_frame

    def extended(self, outer: FrameType | None, inner: list[Frame]) -> Stack:
        """The stack of a running frame, followed by frames that have ended."""
        return self._intern([Frame(each.f_code, each.f_lasti) for each in outward(outer)][::-1] + inner)

    def outside(self, stack: Stack, compiled: CodeType) -> Stack:
        """The part of a stack that calls a compiled function, whose own frame runs code that Dynamo wrote."""
        inside = [i for i, frame in enumerate(stack.frames) if _is_part_of(frame.code, compiled)]
        return self._intern(stack.frames[: inside[-1]]) if inside else stack

    def joined(self, outer: Stack, inner: list[Frame]) -> Stack:
        return self._intern(outer.frames + inner)

    def of_error(self, error: BaseException) -> Stack:
        entries = list(inward(error.__traceback__))
        outer = entries[0].tb_frame.f_back if entries else None
        return self.extended(outer, [Frame(entry.tb_frame.f_code, entry.tb_lasti) for entry in entries])

    def _intern(self, frames: list[Frame]) -> Stack:
        key = _key_of(frames)
        if key not in self._interned:
            shown = _shown(frames)
            for frame in shown:
                if id(frame.code) not in self._codes:
                    self.sources.note_running(frame.code)
            self._codes.update((id(frame.code), frame.code) for frame in frames)
            self._interned[key] = self._by_shown_frames.setdefault(_key_of(shown), Stack(shown))
        return self._interned[key]


def _key_of(frames: list[Frame]) -> tuple[int, ...]:
    return tuple(part for frame in reversed(frames) for part in (id(frame.code), frame.offset))


def _is_part_of(code: CodeType, function: CodeType) -> bool:
    return code.co_filename == function.co_filename and function_name(code) == function_name(function)


def _shown(frames: list[Frame]) -> list[Frame]:
    start = max((i for i, frame in enumerate(frames) if is_runner(frame.code)), default=0)
    shown: list[Frame] = []
    for frame in frames[start:]:
        # After a graph break Dynamo goes on in a new function, which the part before the break calls.
        if shown and function_name(frame.code) != frame.code.co_name and _is_part_of(shown[-1].code, frame.code):
            shown.pop()
        if not is_own_file(frame.code.co_filename):
            shown.append(frame.settled())
    return list(itertools.dropwhile(lambda frame: not is_user_file(frame.code.co_filename), shown)) or shown


def hide_own_frames(error: BaseException) -> None:
    """Unlinks the recorder's frames from the tracebacks of an error and of the errors it came from."""
    for each in error_chain(error):
        entries = [entry for entry in inward(each.__traceback__) if not is_own_file(entry.tb_frame.f_code.co_filename)]
        following = None
        for entry in reversed(entries):
            entry.tb_next = following
            following = entry
        each.__traceback__ = following


def error_chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    for each in chain:
        chain.extend(cause for cause in (each.__cause__, each.__context__) if cause is not None and cause not in chain)
    return chain
