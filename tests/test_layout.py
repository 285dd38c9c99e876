"""The rules that keep the source packable and its imports pointing one way."""

import ast
import graphlib
import subprocess
import sys

from helpers import ROOT

from tools.wheel_hook import COMMANDS, PACKAGES

FILES = [ROOT / f"{name}.py" for name in ("lookonce", *COMMANDS)]
FILES += [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
TREES = {".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes()) for path in FILES}
IMPORTS = {
    name: {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module in TREES}
    for name, tree in TREES.items()
}


def level(module):
    parts = module.split(".")
    if parts[0] == "utils":
        return 0 if len(parts) == 2 or parts[1] == "devices" else 2
    return 1 if parts[0] == "models" else 3


def test_imports_point_one_way_with_no_cycle():
    assert IMPORTS["train"]
    assert [(name, other) for name, others in IMPORTS.items() for other in others if level(other) > level(name)] == []
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_our_modules_are_imported_only_in_the_form_that_the_wheel_rewrites():
    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert [name for name in plain if name.partition(".")[0] in (*COMMANDS, *PACKAGES)] == []
    assert [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level] == []


def test_commands_and_the_light_inference_path_load_without_torch():
    modules = [*COMMANDS, "utils.inference.predict", "utils.inference.writers", "utils.reporting.drawing"]
    code = f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"
