"""What can be shown here of other Pythons and systems: that wheels exist, and what the SDK imports."""

import ast
import runpy
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from testbed import REPOSITORY, tools
from tests.packaging.installing import pins_in, run

OLDEST, *_, NEWEST = tools.PYTHONS
WINDOWS, MACOS = "x86_64-pc-windows-msvc", "aarch64-apple-darwin"
UNIX_ONLY = {"fcntl", "grp", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty", "uvloop"}
# Without these, Python is as on Windows as far as our modules can tell when they are imported.
AS_ON_WINDOWS = """
import asyncio, importlib, os, signal, socket, sys, time
import aiohttp, msgspec, prometheus_client, zoneinfo

sys.platform = "win32"
del os.fork, os.register_at_fork, os.getuid, os.uname, os.O_NONBLOCK, socket.AF_UNIX, time.tzset
del signal.SIGHUP, signal.SIGKILL, signal.SIGUSR1, time.clock_gettime
for name in sys.argv[1:]:
    importlib.import_module(name)
"""


def wheels_for(project, platform, python, *flags):
    """The packages that an installation takes, if none of them needs a compiler."""
    target = ("--python-platform", platform, "--python-version", python, "--python", sys.executable)
    command = ("pip", "compile", "--only-binary", ":all:", "--no-header", "--no-annotate", *target, *flags)
    return {line.partition("==")[0] for line in run(tools.path("uv"), *command, project).split()}


@pytest.fixture
def dependencies_of(tmp_path):
    def dependencies_of(project):
        listed = tomllib.loads((REPOSITORY / project).read_text())["project"]["dependencies"]
        (file := tmp_path / "requirements.in").write_text("\n".join(listed))
        return file

    return dependencies_of


@pytest.mark.parametrize("python", [OLDEST, NEWEST])
@pytest.mark.parametrize("platform", [WINDOWS, MACOS, "x86_64-apple-darwin"])
def test_the_sdks_dependencies_have_wheels(dependencies_of, platform, python):
    assert "msgspec" in wheels_for(dependencies_of("sdk/pyproject.toml"), platform, python)


@pytest.mark.parametrize("platform", [WINDOWS, MACOS])
def test_so_do_the_commands_and_windows_is_spared_uvloop(dependencies_of, platform):
    assert ("uvloop" in wheels_for(dependencies_of("pyproject.toml"), platform, NEWEST)) == (
        platform == MACOS
    )


def test_the_sdk_imports_nothing_that_only_unix_has():
    hook, source = runpy.run_path(REPOSITORY / "sdk/hatch_build.py"), REPOSITORY / "operator"
    files = hook["needed_files"](source)
    imported = {name for file in files for name in hook["imported_names"](ast.parse(file.read_bytes()))}
    assert not {name.partition(".")[0] for name in imported} & UNIX_ONLY

    modules = [".".join(file.relative_to(source).with_suffix("").parts) for file in sorted(files)]
    run(sys.executable, "-c", AS_ON_WINDOWS, *(name.removesuffix(".__init__") for name in modules))


def test_the_lowest_requirements_are_the_declared_floors():
    """If not, run scripts/pin."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    declared = [
        each
        for group in (project["dependencies"], *project["optional-dependencies"].values())
        for each in group
    ]
    pinned = {pin.name: Version(each.version) for pin in pins_in("lowest.txt") for each in pin.specifier}

    for requirement in map(Requirement, declared):
        [floor] = (each.version for each in requirement.specifier if each.operator == ">=")
        assert pinned[requirement.name] == Version(floor), requirement
