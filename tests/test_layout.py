"""The rules that keep the source packable, and its imports pointing one way."""

import ast
import graphlib
import re
import subprocess
import sys

from helpers import ROOT

from tools.wheel_hook import COMMANDS, PACKAGES

# Lowest first. Each imports only from those before it. docs/architecture.md lists them in the same order.
RANKS = [
    "utils.errors",
    "utils.core.geometry",
    "utils.core",
    "utils.devices",
    "utils.settings",
    "utils.torch_utils",
    "utils.storage",
    "utils.datasets.labels",
    "utils.datasets.sources",
    "utils.datasets.formats.shapes",
    "utils.datasets.formats",
    "utils.datasets.edits",
    "utils.datasets",
    "models",
    "models.importers",
    "utils.tasks",
    "utils.video.tracking",
    "utils.video.counting",
    "utils.video",
    "utils.video.pipeline",
    "utils.video.outputs",
    "utils.inference.backends",
    "utils.inference",
    "utils.inference.api",
    "utils.metrics",
    "utils.serving",
    "utils.reporting",
    "utils.reporting.loggers",
    "utils.export",
    "utils.training.parallel",
    "utils.training.loader",
    "utils.training.optimization",
    "utils.training.teacher",
    "utils.training.second_look",
    "utils.training",
    "utils.labelling.learning",
    "utils.labelling",
    "utils.compat",
    *COMMANDS,
    "lookonce",
]

FILES = [ROOT / f"{name}.py" for name in ("lookonce", *COMMANDS)]
FILES += [path for package in PACKAGES for path in (ROOT / package).rglob("*.py") if path.name != "__init__.py"]
TREES = {".".join(path.relative_to(ROOT).with_suffix("").parts): ast.parse(path.read_bytes()) for path in FILES}


def imported_modules(tree):
    """Our own, also those that are imported late or only for type checking."""
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    names = {node.module for node in statements}
    names |= {f"{node.module}.{alias.name}" for node in statements for alias in node.names}
    return names & set(TREES)


IMPORTS = {name: imported_modules(tree) for name, tree in TREES.items()}


def package_of(module):
    """A command, or a loose file of utils/, is a package of its own."""
    parent = module.rpartition(".")[0]
    return module if parent in ("", "utils") else parent


def upward_imports(imports):
    pairs = [(name, other) for name, others in imports.items() for other in sorted(others)]
    return [(name, other) for name, other in pairs if RANKS.index(package_of(other)) > RANKS.index(package_of(name))]


def test_every_package_has_a_rank_and_imports_only_lower_ones():
    assert {package_of(name) for name in TREES} == set(RANKS)
    assert IMPORTS["train"]
    assert upward_imports(IMPORTS) == []
    graphlib.TopologicalSorter(IMPORTS).prepare()  # no cycle within a package either


def test_two_packages_that_import_each_other_are_found():
    both_ways = {"utils.datasets.a": {"utils.reporting.b"}, "utils.reporting.c": {"utils.datasets.d"}}
    assert upward_imports(both_ways) == [("utils.datasets.a", "utils.reporting.b")]


def test_utils_has_few_subjects():
    assert len({name.split(".")[1] for name in TREES if name.startswith("utils.") and name.count(".") > 1}) <= 15


def test_one_file_reads_the_rank_from_the_environment():
    reading = re.compile(r"os\.environ.*\"(LOCAL_)?(RANK|WORLD_SIZE)\"")
    assert [path for path in FILES if reading.search(path.read_text("utf-8"))] == [ROOT / "utils" / "core" / "rank.py"]


def test_our_modules_are_imported_only_in_the_form_that_the_wheel_rewrites():
    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert [name for name in plain if name.partition(".")[0] in (*COMMANDS, *PACKAGES)] == []
    assert [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.level] == []


def test_commands_and_the_light_inference_path_load_without_torch():
    modules = [
        *COMMANDS,
        "utils.inference.api.detector",
        "utils.video.writers",
        "utils.metrics.evaluate",
        "utils.tasks.registry",
    ]
    code = f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "False"
