"""Imports run one way, and no framework is loaded before it is needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "espsched"
LAYERS = [
    {"utils"},
    {"scheduler", "optimizer"},
    {"options"},
    {"trainer", "adapters", "convert", "preview"},
    {"lm"},
    {"bin"},
]
LAYER_OF = {name: index for index, names in enumerate(LAYERS) for name in names}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("name", sorted(path.parent.name for path in PACKAGE.glob("*/__init__.py")))
def test_a_package_imports_only_from_below(name):
    wrong = [
        f"{path.name} imports {module}"
        for path in (PACKAGE / name).rglob("*.py")
        for module in imported_by(path)
        for top, other, *_ in [[*module.split("."), ""]]
        if top == "espsched" and other not in (name, "__version__")
        if LAYER_OF.get(other, len(LAYERS)) >= LAYER_OF[name]
    ]
    assert wrong == []


def test_importing_parsing_and_listing_load_no_framework():
    program = (
        "import sys, espsched, espsched.scheduler.scheduler, espsched.optimizer.factory\n"
        "from espsched.bin.main import main\n"
        "espsched.parse_args(argv='--optim muon --optim-scheduler noam'), espsched.set_schedule\n"
        "main(['list'])\n"
        "sys.exit(str({'torch', 'numpy', 'paddle'} & set(sys.modules)))"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stderr == "set()\n"
