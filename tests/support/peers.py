"""Fetches and builds the outside programs that tests and the benchmark run, each once, into `.peers/`.

Versions are pinned beside the sources in `tests/interop/peers/`. `python -m tests.support.peers` fetches them all.
"""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / ".peers"
SOURCES = ROOT / "tests/interop/peers"


class PeerError(Exception):
    """A peer cannot be had on this machine. The message says what to do."""


def require(program: str) -> str:
    """The path of a program that has to be installed already."""
    path = shutil.which(program)
    if path is None:
        raise PeerError(f"`{program}` is not on PATH: install it to run the outside peers")
    return path


def kafka_classpath() -> str:
    """Apache Kafka's broker, tools and clients."""
    pom = SOURCES / "java/pom.xml"

    def fetch(folder: Path) -> None:
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        _run(folder, "mvn", "-q", "-B", "-f", pom, goal, "-DincludeScope=runtime", f"-DoutputDirectory={folder}")

    return f"{_built('kafka', [pom], fetch)}/*"


def java_client_classpath() -> str:
    """Kafka's jars, and our test programs that use its Java client."""
    sources, jars = sorted(SOURCES.glob("java/*.java")), kafka_classpath()
    classes = _built("java", sources, lambda folder: _run(folder, "javac", "-cp", jars, "-d", folder, *sources))
    return f"{classes}{os.pathsep}{jars}"


def go_program(package: Path) -> Path:
    """The executable built from a folder of Go code, which is its own module."""

    def build(folder: Path) -> None:
        _run(package, "go", "build", "-buildvcs=false", "-o", folder / package.name, ".")

    return _built(package.name, sorted(package.iterdir()), build) / package.name


def published_go_program(name: str, package: str, version: str) -> Path:
    """The executable that `go install` makes of a package."""

    def install(folder: Path) -> None:
        _run(folder, "env", f"GOBIN={folder}", require("go"), "install", f"{package}@{version}")

    return _built(f"{name}-{version}", [], install) / name


def kafkajs_command() -> list[str]:
    """Our test program that uses KafkaJS."""
    sources = [SOURCES / "kafkajs" / name for name in ("package.json", "package-lock.json", "peer.js")]

    def install(folder: Path) -> None:
        for source in sources:
            shutil.copy(source, folder)
        _run(folder, "npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund")

    return [require("node"), str(_built("kafkajs", sources, install) / "peer.js")]


def spark_environment() -> dict[str, str]:
    """The variables with which pyspark, found on `PYTHONPATH`, runs on loopback and has its Kafka connector at hand."""
    sources = SOURCES / "spark"
    pins = sources / "requirements.txt"

    def install(folder: Path) -> None:
        _run(folder, sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, "-r", pins)

    packages = _built("pyspark", [pins], install)
    ivy = [f"--conf=spark.jars.ivy={PEERS / 'spark-jars'}", f"--conf=spark.jars.ivySettings={sources}/ivysettings.xml"]
    variables = {
        "PYTHONPATH": str(packages),
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": shlex.join([*ivy, "pyspark-shell"]),
        "SPARK_HOME": str(packages / "pyspark"),
        "SPARK_CONF_DIR": str(sources),
        "SPARK_LOCAL_IP": "127.0.0.1",
    }

    def fetch_connector(folder: Path) -> None:
        version = pins.read_text().partition("pyspark==")[2].strip()
        connector = f"--packages=org.apache.spark:spark-sql-kafka-0-10_2.13:{version}"
        (folder / "nothing.py").touch()
        settings = [f"{name}={value}" for name, value in variables.items()]
        _run(folder, "env", *settings, packages / "pyspark/bin/spark-submit", *ivy, connector, "nothing.py")

    _built("spark-jars", [pins], fetch_connector)
    return variables


def kcat_command() -> list[str]:
    """The installed kcat, or else Debian's, unpacked without root."""
    return _debian_command("kcat", "kcat", ["kcat", "librdkafka1", "libyajl2", "libsasl2-2"])


def redis_command(program: str) -> list[str]:
    """One of Redis's programs: the installed one, or else Debian's."""
    return _debian_command("redis", program, ["redis-server", "redis-tools", "libatomic1", "libjemalloc2", "liblzf1"])


def _debian_command(name: str, program: str, packages: list[str]) -> list[str]:
    if shutil.which(program) or not shutil.which("apt-get"):
        return [require(program)]
    root = _built(name, [], partial(_unpack_debian, packages))
    libraries = {str(library.parent) for library in root.rglob("lib*.so.*")}
    return ["env", f"LD_LIBRARY_PATH={os.pathsep.join(sorted(libraries))}", str(root / "usr/bin" / program)]


def etcd_program() -> str:
    return _packaged("etcd", debian="etcd-server", conda="etcd")


def prometheus_program(name: str) -> str:
    """`prometheus` or `promtool`."""
    # Debian has split promtool off since its release 13.
    return _packaged(name, debian="^(prometheus|promtool)$", conda="prometheus")


def _packaged(program: str, debian: str, conda: str) -> str:
    """The installed program, or else that of Debian's or conda-forge's package, unpacked without root."""
    if installed := shutil.which(program):
        return installed
    installer = next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)

    def fetch(folder: Path) -> None:
        if shutil.which("apt-get"):
            _unpack_debian([debian], folder)
        elif installer:
            _run(folder, installer, "create", "-y", "-p", folder / "usr", "-c", "conda-forge", conda)
        else:
            require(program)

    return str(_built(conda, [], fetch) / "usr/bin" / program)


def _unpack_debian(packages: list[str], folder: Path) -> None:
    # Package lists of our own, because the system's may be missing and only root can refresh them.
    (folder / "lists/partial").mkdir(parents=True)
    private = ["-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}/lists"]
    _run(folder, "apt-get", *private, "update")
    _run(folder, "apt-get", *private, "download", *packages)
    shutil.rmtree(folder / "lists")
    for package in folder.glob("*.deb"):
        _run(folder, "dpkg-deb", "--extract", package, folder)


def _built(name: str, sources: list[Path], build: Callable[[Path], None]) -> Path:
    """The folder that `build` has filled. It runs again only if it never finished or a source has changed."""
    folder = PEERS / name
    stamp = folder / ".built"
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    PEERS.mkdir(exist_ok=True)
    with open(PEERS / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two test runs may want the same peer at once.
        if not stamp.exists() or stamp.read_text() != digest:
            print(f"preparing {name} in {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            stamp.write_text(digest)
    return folder


def _run(cwd: Path, program: str, *arguments: str | Path) -> None:
    done = subprocess.run([require(program), *arguments], cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise PeerError(f"`{program}` failed in {cwd}:\n{done.stdout}{done.stderr}")


def main() -> None:
    try:
        require("java")
        java_client_classpath()
        go_program(SOURCES / "franz")
        go_program(SOURCES / "sarama")
        kafkajs_command()
        kcat_command()
        prometheus_program("promtool")
        spark_environment()
    except PeerError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
