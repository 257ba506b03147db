from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CASES = ROOT / "tests/cases"
# The folder that holds the recorder's package.
PACKAGE = ROOT / "app/recorder"
