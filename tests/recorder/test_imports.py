"""The recorder's parts import in one direction."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).resolve().parents[2] / "app/recorder/retrograde"
# Each may import only those before it.
LAYERS = [
    *("version", "options", "source", "output", "pytorch", "state", "ledger", "observers", "encoding"),
    *("verdict", "observation", "session", "signals", "runner", "cli", "trial", "child", "enter_child"),
    *("pytest_plugin", "ipython_magic", "__init__", "__main__"),
]
MODULES = sorted(path.relative_to(PACKAGE).with_suffix("").parts for path in PACKAGE.rglob("*.py"))


def imports_of(module):
    """Those inside functions and under TYPE_CHECKING count too."""
    tree = ast.parse(PACKAGE.joinpath(*module).with_suffix(".py").read_text())
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.level:
            folder = module[: -node.level]
            names = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ((*folder, *name.split(".")) for name in names)


@pytest.mark.parametrize("module", MODULES, ids=".".join)
def test_a_module_imports_only_from_its_own_and_lower_layers(module):
    allowed = LAYERS[: LAYERS.index(module[0]) + 1]
    assert [imported for imported in imports_of(module) if imported[0] not in allowed] == []


def test_there_is_no_circle_within_a_layer():
    order = graphlib.TopologicalSorter({module: imports_of(module) for module in MODULES}).static_order()
    assert set(order) >= set(MODULES)


def test_the_command_line_starts_without_importing_pytorch():
    code = "import sys, retrograde.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=PACKAGE.parent).returncode == 0
