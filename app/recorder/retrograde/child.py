"""Records a child process, from the settings that its parent has given it."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from .runner import prepare_run, record_call
from .session import Recording, RecordingError


def _recording_for(settings: dict[str, Any]) -> Recording:
    if settings["trial"]:
        from .trial.recording import TrialRecording
        from .trial.settings import Settings

        recording: Recording = TrialRecording(Settings.read())
    else:
        recording = Recording(settings["path"], **settings["options"])
    recording.become_child(settings["path"], settings["family"], settings["rank"])
    return recording


def recorded_run(settings: dict[str, Any], process: Any) -> Callable[[], None]:
    def run() -> None:
        del process.run
        record_call(_recording_for(settings), settings["command"], process.run)

    return run


def main() -> NoReturn:
    """The settings as JSON, and then the command as Python takes it."""
    settings, *command = sys.argv[1:]
    is_module = command[0] == "-m"
    try:
        recording = _recording_for(json.loads(settings))
        launch = prepare_run(recording, command[is_module:], is_module=is_module, announce=False)
    except RecordingError as error:
        sys.exit(f"retrograde: {error}")
    launch()
    sys.exit(0)
