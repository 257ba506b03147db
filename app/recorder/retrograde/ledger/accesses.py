"""Tells from the code around it what a look at `.grad` is for."""

from __future__ import annotations

import dis
import enum
import itertools
import os
from types import CodeType, FrameType

import torch

from ..pytorch.clips import CLIPPING_FILE, THRESHOLD_NAMES
from ..source.files import is_own_file

_TORCH = os.path.dirname(torch.__file__)
# The ledger hears of their work in other ways, or they only pass a call on.
_BOOKKEEPING = tuple(os.path.join(_TORCH, *path) for path in [("optim", ""), ("amp", ""), ("_tensor.py",)])
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_MAX_SITES = 1 << 14


class Purpose(enum.Enum):
    NOTHING = enum.auto()  # Such as `p.grad is None`.
    READ = enum.auto()
    CLEAR = enum.auto()
    CLIP = enum.auto()


class Accesses:
    def __init__(self) -> None:
        self._sites: dict[
            tuple[int, int], tuple[Purpose, CodeType]
        ] = {}  # The code is kept so that its id stays valid.

    def purpose(self, frame: FrameType) -> Purpose:
        key = id(frame.f_code), frame.f_lasti
        site = self._sites.get(key)
        if site is None:
            if len(self._sites) > _MAX_SITES:
                self._sites.clear()
            site = self._sites[key] = _purpose_at(frame.f_code, frame.f_lasti), frame.f_code
        return site[0]


def _purpose_at(code: CodeType, offset: int) -> Purpose:
    if code.co_filename == CLIPPING_FILE:
        return Purpose.CLIP
    if code.co_filename.startswith(_BOOKKEEPING) or is_own_file(code.co_filename):
        return Purpose.NOTHING
    later = (each for each in dis.get_instructions(code) if each.offset > offset and each.opname != "EXTENDED_ARG")
    following = list(itertools.islice(later, 2))
    names = [each.opname for each in following]
    compares_with_none = names == ["LOAD_CONST", "IS_OP"] and following[0].argval is None
    if compares_with_none or (names and names[0].endswith("_NONE")):
        return Purpose.NOTHING
    attributes = [each.argval for each in itertools.takewhile(lambda each: each.opname in _ATTRIBUTE_LOADS, following)]
    if attributes[:1] == ["zero_"] or attributes == ["data", "zero_"]:
        return Purpose.CLEAR
    return Purpose.READ


def clip_caller(frame: FrameType) -> FrameType:
    """From a frame inside one of PyTorch's clipping functions, that of the code which called it."""
    while frame.f_code.co_filename == CLIPPING_FILE and frame.f_back is not None:
        frame = frame.f_back
    return frame


def clip_threshold(frame: FrameType) -> object:
    while frame.f_code.co_filename == CLIPPING_FILE and frame.f_back is not None:
        for name in THRESHOLD_NAMES:
            if name in frame.f_code.co_varnames:
                return frame.f_locals.get(name)
        frame = frame.f_back
    return None
