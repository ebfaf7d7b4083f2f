"""Finds the programs that servers and tests run, and installs those that are missing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .system import ServiceError, exclusively, run, say

DEBIAN_PACKAGES = {
    "docker-compose": "docker-compose",
    "initdb": "postgresql",
    "java": "default-jre-headless",
    "jq": "jq",
    "kcat": "kcat",
    "mvn": "maven",
    "node": "nodejs",
    "openssl": "openssl",
    "pg_dump": "postgresql",
    "pg_restore": "postgresql",
    "prometheus": "prometheus",
    "promtool": "prometheus",
}
_PACKAGES_WITH_A_DAEMON = {"postgresql", "prometheus"}


def program(name: str) -> Path:
    require(name)
    return Path(str(_find(name)))


def require(*names: str) -> None:
    if not _missing_packages(names):
        return
    with exclusively("install"):
        if packages := _missing_packages(names):
            _install(packages)
    if absent := [name for name in names if not _find(name)]:
        raise ServiceError(f"installed, but not on PATH: {', '.join(absent)}")


def _find(name: str) -> str | None:
    # Debian keeps the Postgres server's programs off the PATH.
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *map(str, postgres)]))


def _missing_packages(names: tuple[str, ...]) -> list[str]:
    return sorted({DEBIAN_PACKAGES[name] for name in names if not _find(name)})


def _install(packages: list[str]) -> None:
    listed = " ".join(packages)
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise ServiceError(
            f"missing packages; on Debian or Ubuntu: sudo apt-get install {listed} "
            "(elsewhere, put the same programs on PATH)"
        )
    say(f"installing {listed}")
    apt = ["apt-get", "--yes", "--option", "DPkg::Lock::Timeout=300"]
    unattended = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    run(*apt, "update")
    with _daemons_held_back():
        run(*apt, "install", "--no-install-recommends", *packages, env=unattended)
    daemons = _PACKAGES_WITH_A_DAEMON.intersection(packages)
    if daemons and shutil.which("systemctl"):
        run("systemctl", "disable", *daemons)  # or they would start at the next boot


@contextmanager
def _daemons_held_back() -> Iterator[None]:
    """Debian starts a server as it installs it, unless this policy script says no."""
    policy = Path("/usr/sbin/policy-rc.d")
    if policy.exists():  # the machine's owner has already decided
        yield
        return
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    try:
        yield
    finally:
        policy.unlink()
