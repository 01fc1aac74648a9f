"""pyproject.toml must list every package and data file. An omission would otherwise break only the wheel."""

import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TOOL_SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]
SETUPTOOLS_SETTINGS = TOOL_SETTINGS["setuptools"]
PACKAGE_DIRECTORIES = {name: ROOT / directory for name, directory in SETUPTOOLS_SETTINGS["package-dir"].items()}


def test_package_dir_maps_every_top_level_package():
    source_directories = {path.parent for path in ROOT.glob("*/__init__.py")} - {ROOT / "tests", ROOT / "benchmarks"}
    assert set(PACKAGE_DIRECTORIES.values()) == source_directories


def test_package_list_equals_directory_tree():
    expected = {
        ".".join((name, *path.parent.relative_to(directory).parts))
        for name, directory in PACKAGE_DIRECTORIES.items()
        for path in directory.rglob("*.py")
    }
    assert SETUPTOOLS_SETTINGS["packages"] == sorted(expected)


@pytest.mark.parametrize("package_name", PACKAGE_DIRECTORIES)
def test_module_directories_have_init_file(package_name):
    directories = {path.parent for path in PACKAGE_DIRECTORIES[package_name].rglob("*.py")}
    assert {directory for directory in directories if not (directory / "__init__.py").is_file()} == set()


@pytest.mark.parametrize("package_name", PACKAGE_DIRECTORIES)
def test_package_data_matches_data_files(package_name):
    directory = PACKAGE_DIRECTORIES[package_name]
    expected = {
        path
        for path in directory.rglob("[!.]*")
        if path.is_file() and path.suffix != ".py" and path.parent.name != "__pycache__"
    }
    patterns = SETUPTOOLS_SETTINGS["package-data"].get(package_name, [])
    assert {path for pattern in patterns for path in directory.glob(pattern)} == expected


def test_import_contracts_protect_every_top_level_package():
    protected_interfaces = [
        (contract["protected_modules"], contract["allowed_importers"])
        for contract in TOOL_SETTINGS["importlinter"]["contracts"]
        if contract["type"] == "protected"
    ]
    expected = [([f"{name}.*"], [name]) for name in PACKAGE_DIRECTORIES if name != "spikegate"]
    assert sorted(protected_interfaces) == sorted(expected)
