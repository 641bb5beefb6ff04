"""Installs a distribution as a user would, into a new environment outside the checkout."""

import shutil
import subprocess
import sys
import venv

from packaging.requirements import Requirement

from testbed import REPOSITORY

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")


def run(*command, cwd=None, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pins_in(file):
    """The requirements in a file that `scripts/pin` has written."""
    lines = (REPOSITORY / "requirements" / file).read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith("#")]


def copy_as_repository(target):
    """The working tree, with its uncommitted changes, as the one commit of a new repository."""
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY)
    for name in listed.split("\0"):
        if (REPOSITORY / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, target / name)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in ["init"], ["add", "."], ["commit", "-m", "test"]:
        run("git", *settings, *command, cwd=target)
    return target


def build(project, target):
    """The sdist or the wheel of the project in a directory."""
    run(sys.executable, "-m", "hatchling", "build", "--target", target, cwd=project)
    [built] = project.glob("dist/*.whl" if target == "wheel" else "dist/*.tar.gz")
    return built


def install(environment, *targets):
    """The dependencies are resolved and downloaded, at the pinned versions. It returns the bin directory."""
    if not environment.exists():
        venv.create(environment, symlinks=True)
    pinned = ("--constraint", REPOSITORY / "requirements/test.txt")
    run(*PIP, "--python", environment / "bin/python", "install", "--no-compile", *pinned, *targets)
    return environment / "bin"
