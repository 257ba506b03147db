"""Where a recorded child process begins. It is run by its path, since the package may be on no import path there."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
try:
    from retrograde.child import main, recorded_run
finally:
    del sys.path[0]

__all__ = ["recorded_run"]

if __name__ == "__main__":
    main()
