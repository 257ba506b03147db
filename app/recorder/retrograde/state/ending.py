"""The errors of a run, and which of them it died of."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple

import torch

from ..source.files import is_user_file
from ..source.secrets import Secrets
from ..source.stacks import Stack, error_chain, inward
from .events import OpEvent
from .log import EventLog
from .segment import Segment
from .tensors import Tensors

_MAX_THREAD_ERRORS = 16


class _Failure(NamedTuple):
    key: int  # The id of the error. The error itself would keep its frames alive.
    described: dict[str, Any]
    in_autograd: bool
    segment: Segment


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""


def _reads_like_autograd(message: str) -> bool:
    """Autograd's errors in a forward pass are plain RuntimeErrors, and only their words tell them apart."""
    signs = ("requires grad", "require grad", "inplace", "in-place", "Inference tensors", "single memory location")
    return any(sign in message for sign in signs)


def _subject_of(error: BaseException) -> torch.Tensor | None:
    """The tensor that PyTorch's Python code refuses to copy, optimize or export, since no op names it."""
    for entry in reversed(list(inward(error.__traceback__))):
        frame = entry.tb_frame
        if is_user_file(frame.f_code.co_filename):
            break
        for name in ("self", "param", "tensor"):
            value = frame.f_locals.get(name)
            if isinstance(value, torch.Tensor) and value.requires_grad:
                return value
    return None


def exit_status(code: object) -> int:
    """The status that `sys.exit(code)` gives."""
    if code is None:
        return 0
    return int(code) if isinstance(code, int) else 1


class Ending:
    def __init__(self, log: EventLog, tensors: Tensors, secrets: Secrets) -> None:
        self._log = log
        self._tensors = tensors
        self._secrets = secrets
        self._failures: deque[_Failure] = deque(maxlen=64)
        self._how: dict[str, Any] = {"how": "finished"}
        self._thread_errors: list[dict[str, Any]] = []
        # The last error that the program printed, or that autograd raised, with no backward pass since.
        self._suspect: _Failure | None = None
        self.failed_in_autograd = False

    def describe(self, error: BaseException, in_autograd: bool = False) -> dict[str, Any]:
        """Whether the program catches the error is known only at the end."""
        described = self._described(error)
        failure = _Failure(id(error), described, in_autograd, self._log.segments.current)
        self._failures.append(failure)
        if isinstance(error, Exception) and (in_autograd or _reads_like_autograd(described["message"])):
            self._suspect = failure
        return described

    def note_printed(self, error: BaseException) -> None:
        self._suspect = _Failure(id(error), self._with_subject(error), False, self._log.segments.current)

    def note_progress(self) -> None:
        self._suspect = None

    def note_signal(self, number: int, stack: Stack) -> None:
        self._how = {"how": "signal", "signal": number, "stack": stack}

    def note_error(self, error: BaseException) -> None:
        """The error that left the script or the `with` block."""
        if isinstance(error, SystemExit):
            self.note_exit(exit_status(error.code), error.__context__)
        elif isinstance(error, Exception):
            self._how = {"how": "error", "error": self._mark_chain(error)}
        else:
            self._how = {"how": "interrupt", "error": self._described(error)}

    def note_exit(self, status: int, handling: BaseException | None) -> None:
        """A launcher logs the error and exits, inside its handler or after it."""
        if self._how["how"] not in ("finished", "exit"):
            return
        self._how = {"how": "exit", "status": status}
        cause = None
        if isinstance(handling, Exception):
            cause = self._mark_chain(handling)
        elif status and (suspect := self._suspect or self._last_thing_done()) is not None:
            self._mark({(suspect.key, suspect.described["message"])})
            cause = {**suspect.described, "fatal": True}
        if status and cause is not None:
            self._how.update(how="error", error=cause, handled=True)

    def note_thread_error(self, error: BaseException, thread: str) -> None:
        described = {**self._mark_chain(error), "thread": thread}
        if len(self._thread_errors) < _MAX_THREAD_ERRORS and described not in self._thread_errors:
            self._thread_errors.append(described)

    def is_by_error(self) -> bool:
        return bool(self.fields()["how"] == "error")

    def fields(self) -> dict[str, Any]:
        fields = dict(self._how)
        if self._thread_errors:
            fields["thread_errors"] = list(self._thread_errors)
            if fields["how"] != "error":
                fields.update(how="error", error=self._thread_errors[0])
        return fields

    def _described(self, error: BaseException) -> dict[str, Any]:
        message = self._secrets.hidden_in(_message_of(error))
        return {"type": type(error).__name__, "message": message, "stack": self._log.stacks.of_error(error)}

    def _with_subject(self, error: BaseException) -> dict[str, Any]:
        described = self._described(error)
        with self._log.observing():
            if (subject := _subject_of(error)) is not None:
                described["tensor"] = self._tensors.use(subject, reads=False)
        return described

    def _last_thing_done(self) -> _Failure | None:
        events = self._log.segments.current.events
        last = next((event for event in reversed(events) if type(event) is not int), None)
        if type(last) is OpEvent and self._failures and last.error is self._failures[-1].described:
            return self._failures[-1]
        return None

    def _mark_chain(self, error: BaseException) -> dict[str, Any]:
        # An error that only wraps another gives way to it. One that an event raised is a fault of its own.
        raised = {(failure.key, failure.described["message"]) for failure in self._failures}
        chain = [(id(each), self._secrets.hidden_in(_message_of(each))) for each in error_chain(error)]
        self._mark(set([each for each in chain if each in raised][:1]))
        described = self._with_subject(error)
        self.failed_in_autograd |= _reads_like_autograd(described["message"])
        return {**described, "fatal": True}

    def _mark(self, errors: set[tuple[int, str]]) -> None:
        """Marks the events that raised these errors as the end of the run."""
        for key, described, in_autograd, segment in list(self._failures):
            if (key, described["message"]) in errors:
                described["fatal"] = True
                segment.is_pinned = True
                segment.revision += 1
                self.failed_in_autograd |= in_autograd or _reads_like_autograd(described["message"])
