"""Records a PyTorch run for the Retrograde autograd debugger. Importing this package does not import PyTorch."""

from .session import Recording, RecordingError, record
from .version import VERSION as __version__

__all__ = ["Recording", "RecordingError", "__version__", "record"]
