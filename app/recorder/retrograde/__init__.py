"""Records a PyTorch run for the Retrograde autograd debugger. Importing this package does not import PyTorch."""

import sys
from typing import Any

from .session import Recording, RecordingError, record
from .version import VERSION as __version__

__all__ = ["Recording", "RecordingError", "__version__", "record"]


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext retrograde`."""
    from .ipython_magic import register

    register(shell)


if (_ipython := sys.modules.get("IPython")) is not None and (_shell := _ipython.get_ipython()) is not None:
    load_ipython_extension(_shell)
