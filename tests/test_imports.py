"""Imports point one way."""

import ast

from tests.support.workspace import REPOSITORY

LAYERS = [
    {"errors", "decoding", "machine", "threads"},
    {"store"},
    {"loading", "recipes"},
    {"config", "demo"},
    {"build"},
    {"reports", "serving"},
    {"assets"},
    {"cli", "definitions"},
    {"__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
ONLY_IN = {
    "dagster": ("assets/", "definitions"),
    "torch": ("loading/",),
    "ray": ("build/engines/cluster",),
    "boto3": ("store/bucket",),
    "pydantic": ("recipes/", "config/", "build/"),
}
KINDS = ("beatmaps", "table", "captions", "text", "script_cache")


def imports():
    """Each file of the package with each module that it imports, even lazily."""
    for path in (REPOSITORY / "pipeline").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), path
                for alias in node.names:
                    module = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
                    yield path.relative_to(REPOSITORY / "pipeline").with_suffix("").as_posix(), module.split(".")


def test_a_package_imports_only_lower_ones():
    pairs = {(file.split("/")[0], module[1]) for file, module in imports() if module[0] == "pipeline" and module[1:]}
    assert ("build", "store") in pairs
    assert not {(own, other) for own, other in pairs if own != other and LEVEL[other] >= max(LEVEL[own], 1)}


def test_each_large_library_has_one_home():
    assert not [(file, module) for file, module in imports() if not file.startswith(ONLY_IN.get(module[0], ""))]


def test_neither_building_nor_loading_names_a_recipe():
    core = [(file, module) for file, module in imports() if file.startswith(("build/", "loading/"))]
    assert not [each for each in core if each[1][:2] == ["pipeline", "recipes"] and each[1][2] in KINDS]
