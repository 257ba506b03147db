"""Version numbers. The recording format is versioned apart from releases."""

VERSION = "0.1.0"
FORMAT_VERSION = 1
OLDEST_TORCH = (2, 6)
