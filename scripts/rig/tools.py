"""Installs what the scripts need, once, under target/tools or the folder that LAKECACHE_TOOLS_DIR names."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent.parent
ROOT = SCRIPTS.parent
TOOLS = Path(os.environ.get("LAKECACHE_TOOLS_DIR", ROOT / "target" / "tools")).resolve()
MINIO_VERSION = "2025.01.20.14.49.07"
AZURITE_VERSION = "3.37.0"
SEAWEEDFS_VERSION = "4.18"
HELM_VERSION = "4.2.0"


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: str | Path) -> None:
    if subprocess.call(command, stdout=sys.stderr, cwd=ROOT) != 0:
        sys.exit(f"this command failed: {' '.join(map(str, command))}")


def made_once(name: str, make: Callable[[Path], None]) -> Path:
    """A folder that `make` has filled. An interrupted attempt starts again, and a concurrent one waits."""
    TOOLS.mkdir(parents=True, exist_ok=True)
    folder, done = TOOLS / name, TOOLS / f"{name}.done"
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (done.exists() and folder.exists()):
            note(f"setting up {folder}")
            done.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            make(folder)
            done.touch()
    return folder


def virtual_environment(group: str) -> Path:
    """An environment with the packages of requirements/GROUP.txt."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("the scripts need Python 3.11 or later")
    requirements = SCRIPTS / "requirements" / f"{group}.txt"

    def make(folder: Path) -> None:
        run(sys.executable, "-m", "venv", folder)
        run(folder / "bin" / "pip", "install", "--quiet", "--no-compile", "--requirement", requirements)

    return made_once(f"{group}-{hashlib.sha256(requirements.read_bytes()).hexdigest()[:8]}", make)


def enter_environment(group: str) -> None:
    """Starts this script again inside a group's environment, unless it runs there already."""
    folder = virtual_environment(group)
    if Path(sys.prefix).resolve() != folder:
        python = folder / "bin" / "python"
        os.execv(python, [str(python), *sys.argv])


def conda_program(name: str, package: str, version: str) -> Path:
    """The one on PATH, or else conda-forge's."""
    if found := shutil.which(name):
        return Path(found)

    def make(folder: Path) -> None:
        conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
        if conda is None:
            sys.exit(f"put `{name}` on PATH, or micromamba, mamba or conda to install {package} with")
        channel = ["--override-channels", "--channel", "conda-forge"]
        run(conda, "create", "--quiet", "--yes", "--prefix", folder, *channel, f"{package}={version}")

    return made_once(f"{name}-{version}", make) / "bin" / name


def minio() -> Path:
    return conda_program("minio", "minio-server", MINIO_VERSION)


def seaweedfs() -> Path:
    return conda_program("weed", "seaweedfs", SEAWEEDFS_VERSION)


def helm() -> Path:
    return conda_program("helm", "kubernetes-helm", HELM_VERSION)


def azurite() -> Path:
    """Azure's emulator of its blob service: the one on PATH, or else npm's."""
    if found := shutil.which("azurite-blob"):
        return Path(found)

    def make(folder: Path) -> None:
        if shutil.which("npm") is None:
            sys.exit("Azurite is needed: put `azurite-blob` on PATH, or npm to install it with")
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        run("npm", "install", "--prefix", folder, *flags, f"azurite@{AZURITE_VERSION}")

    return made_once(f"azurite-{AZURITE_VERSION}", make) / "node_modules" / ".bin" / "azurite-blob"


def program(name: str) -> Path:
    """One of our programs: from the folder that LAKECACHE_BIN_DIR names, or else from a release build."""
    if folder := os.environ.get("LAKECACHE_BIN_DIR"):
        path = Path(folder).resolve() / name
        if not path.exists():
            sys.exit(f"LAKECACHE_BIN_DIR names {folder}, which holds no {name}")
        return path
    package = {"lakecache": "lakecache-cli", "lakecache-origin": "lakecache-testkit"}.get(name, name)
    run("cargo", "build", "--quiet", "--release", "--package", package, "--bin", name)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / name


def example(package: str, name: str) -> Path:
    """An example: from beside the programs, where `cargo test` leaves it, or else from a debug build."""
    folder = os.environ.get("LAKECACHE_BIN_DIR")
    if folder and (built := Path(folder).resolve() / "examples" / name).exists():
        return built
    run("cargo", "build", "--quiet", "--package", package, "--example", name)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug" / "examples" / name
