"""Version numbers. The recording format is versioned apart from releases."""

VERSION = "0.1.0"
FORMAT_VERSION = 1
UNFINISHED_FORMAT_VERSION = 2  # A file that is still being written has its entries in parts.
OLDEST_TORCH = (2, 6)
