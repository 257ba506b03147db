"""The script with which `retrograde fix` starts a run."""

import os
import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.stderr.write(sys.executable + " is older than Python 3.9, which recording needs.\n")
    sys.exit(2)

sys.path.insert(0, os.path.normpath(os.path.join(__file__, "../../../..")))
from retrograde.trial.processes import main

del sys.path[0]
main()
