import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(path.parent for path in ROOT.glob("*/__init__.py"))


def test_every_package_is_shipped_typed_and_linted():
    """Each tool skips, without a word, a folder that it is not told of."""
    for package in PACKAGES:
        assert f'"{package.name}"' in (ROOT / "setup.py").read_text()
        assert f'"gramshard.{package.name}"' in (ROOT / "pyproject.toml").read_text()
        assert (ROOT / ".typing/gramshard" / package.name).resolve() == package.resolve()
        assert (package / "py.typed").exists()
        assert all(path.with_name("__init__.py").exists() for path in package.rglob("*.py"))
    assert len(PACKAGES) == len(list((ROOT / ".typing/gramshard").iterdir()))


def test_no_package_is_imported_by_its_folder_name():
    """From the checkout that works, as a second copy. Installed, it finds the user's own file."""
    trees = (ast.parse(path.read_bytes()) for package in PACKAGES for path in package.rglob("*.py"))
    imports = (
        node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)
    )
    roots = {node.module.split(".")[0] for node in imports}
    assert "gramshard" in roots
    assert not roots & {"pickle", *(package.name for package in PACKAGES)}
