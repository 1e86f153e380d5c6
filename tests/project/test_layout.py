import ast
import subprocess
import sys
import tomllib

import pytest

LAYERS = [
    {"cli"},
    {"gencape", "controlpose", "datasets", "viz"},
    {"people", "metrics", "runtime", "formats"},
    {"poses"},
    {"errors", "files", "limits", "progress"},
]
LEVEL = {name: level for level, layer in enumerate(LAYERS) for name in layer}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("package", sorted(set().union(*LAYERS[1:4])))
def test_imports_run_one_way(root, package):
    # The models, datasets and pictures stand side by side without knowing each other.
    lowest = max(LEVEL[package], 2)
    for path in (root / "posekit" / package).rglob("*.py"):
        for top, other, *_ in (f"{name}.".split(".") for name in imports(path)):
            if top == "posekit" and other in LEVEL and other != package:
                assert LEVEL[other] >= lowest, f"{path} imports {other}"
            assert (package, top) != ("poses", "torch"), path


def test_the_wheel_lists_every_package(root):
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = (
        path.parent.relative_to(root) for path in (root / "posekit").rglob("*.py")
    )
    found = {".".join(folder.parts) for folder in folders}
    assert found | {"posekit.cli", "posekit.recipes"} == set(listed["packages"])


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "posekit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "transformers", "diffusers", "av", "scipy"})


@pytest.mark.slow
def test_an_install_from_git_brings_the_recipes(root, tmp_path):
    target = tmp_path / "site"
    install = [
        "pip",
        "install",
        "--no-deps",
        "--target",
        target,
        f"git+{root.as_uri()}",
    ]
    subprocess.run([sys.executable, "-m", *install], check=True)
    script = (
        "import posekit; from posekit.runtime.recipes import shipped_recipes as s;"
        "print(posekit.__file__, s()['gencape-t-uniform'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=target, capture_output=True, text=True
    )
    assert done.stdout.count(str(target)) == 2
    assert (target / "posekit/viz/report.html").exists()
    assert {path.name for path in target.iterdir()}.isdisjoint(
        {"cli", "recipes", "examples"}
    )
