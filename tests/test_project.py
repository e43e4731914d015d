import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(path.parent for path in ROOT.glob("*/__init__.py"))
SOURCES = [path for package in PACKAGES for path in package.rglob("*.py")]


def test_every_package_is_shipped_typed_and_linted():
    """Each tool skips, without a word, a folder that it is not told of."""
    for package in PACKAGES:
        assert f'"{package.name}"' in (ROOT / "setup.py").read_text()
        assert f'"gramshard.{package.name}"' in (ROOT / "pyproject.toml").read_text()
        assert (ROOT / ".typing/gramshard" / package.name).resolve() == package.resolve()
        assert (package / "py.typed").exists()
        assert all(path.with_name("__init__.py").exists() for path in package.rglob("*.py"))
    assert len(PACKAGES) == len(list((ROOT / ".typing/gramshard").iterdir()))


def imported_roots(source):
    nodes = list(ast.walk(ast.parse(source)))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return {name.split(".")[0] for name in names}


def test_both_forms_of_import_are_seen():
    assert imported_roots("import os, pickle as p\ndef f():\n from a.b import c") == {
        "os",
        "pickle",
        "a",
    }


def test_nothing_imports_pickle_or_a_package_by_its_folder_name():
    """From the checkout the latter works, as a second copy. Installed, it finds the user's file."""
    roots = {root for path in SOURCES for root in imported_roots(path.read_bytes())}
    # A user's own function is pickled for the trip to the workers, and is never stored.
    pickling = [path.name for path in SOURCES if "cloudpickle" in imported_roots(path.read_bytes())]
    assert pickling == ["user_code.py"]
    assert "gramshard" in roots
    assert not roots & {"pickle", "dill", *(package.name for package in PACKAGES)}


def test_no_folder_is_crowded_and_the_tests_mirror_the_packages():
    tests = [path for path in ROOT.glob("tests/**/*.py") if path.name != "conftest.py"]
    sizes = Counter(path.parent for path in [*SOURCES, *tests] if path.name != "__init__.py")
    assert {folder for folder, files in sizes.items() if files > 15} == set()
    folders = {
        path.relative_to(ROOT / "tests").parts[0] for path in tests if path.parent.name != "tests"
    } - {"support"}
    assert folders == {package.name for package in PACKAGES}
