"""The other tests have every package, and a fresh clone's `scripts/demo` has only its own."""

import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest
from packaging.utils import canonicalize_name

from testbed import REPOSITORY
from tests.packaging.installing import pins_in

IMPORT_WITHOUT = """
import importlib, sys
sys.modules.update(dict.fromkeys(sys.argv[2:]))
importlib.import_module(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("directory", "module"),
    [(".", "testbed.demo"), (".", "reminders.cli.run"), ("examples/01-shop", "app")],
)
def test_the_demo_needs_only_its_own_requirements(directory, module, monkeypatch, tmp_path):
    monkeypatch.setenv("SHOP_DATABASE", f"sqlite:///{tmp_path}/shop.db")
    installed = {pin.name for pin in pins_in("demo.txt")} | {"reminder-operator"}
    missing = [
        name
        for name, distributions in packages_distributions().items()
        if installed.isdisjoint(map(canonicalize_name, distributions))
    ]
    assert "pytest" in missing
    command = [sys.executable, "-c", IMPORT_WITHOUT, module, *missing]
    result = subprocess.run(command, cwd=REPOSITORY / directory, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
