"""`python -m retrograde`."""

from .cli import main

main()
