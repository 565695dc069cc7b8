"""Times what inference adds to `init`, and reading a large repository beside the parser. See docs/benchmarks.md."""

from __future__ import annotations

import argparse
import ast
import shutil
import sys
import sysconfig
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path

from timing import Seconds, median, timed

from accelenv.project.survey import Survey
from accelenv.repository.shell import text_of

FILES = 5000
ROUNDS = 5


def one_init(repository: Path, scratch: Path, *flags: str) -> Seconds:
    copy = shutil.copytree(repository, Path(tempfile.mkdtemp(dir=scratch), repository.name), symlinks=True)
    return timed([sys.executable, "-m", "accelenv", "init", "--target=cpu", *flags], folder=copy)


def same_settings_without_inference(repository: Path, scratch: Path) -> Path:
    """So that both runs lock the same packages, and differ only in having to find them."""
    copy = shutil.copytree(repository, scratch / "inferred" / repository.name, symlinks=True)
    timed([sys.executable, "-m", "accelenv", "init", "--target=cpu"], folder=copy)
    (copy / "accelenv.lock").unlink()
    settings = copy / "pyproject.toml"
    settings.write_text(settings.read_text().replace("[tool.accelenv]\n", "[tool.accelenv]\ninfer = false\n"))
    return copy


def large_repository(root: Path) -> list[Path]:
    """The standard library's modules, repeated. The script imports every one, so that none can be passed over."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    (root / "pkg").mkdir(parents=True)
    files = [shutil.copyfile(sources[number % len(sources)], root / f"pkg/m{number}.py") for number in range(FILES)]
    (root / "train.py").write_text("".join(f"import pkg.{each.stem}\n" for each in files))
    return files


def parse_each(files: list[Path]) -> None:
    for path in files:
        ast.parse(text_of(path))


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="*", type=Path, help="clones that are not projects yet")
    repositories = parser.parse_args().repositories
    warnings.simplefilter("ignore")
    print("| Measure | With inference | Without | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for repository in (each.absolute() for each in repositories):
            known = same_settings_without_inference(repository, scratch)
            rounds = [(one_init(repository, scratch), one_init(known, scratch)) for _ in range(ROUNDS)]
            ours, plain = (median(times).wall for times in zip(*rounds, strict=True))
            print(f"| `init` of {repository.name}, s | {ours:.2f} | {plain:.2f} | {ours / plain:.2f} |", flush=True)
        files = large_repository(scratch / "large")
        ours, plain = cpu_seconds(lambda: Survey(scratch / "large")), cpu_seconds(lambda: parse_each(files))
        print(f"| Reading {FILES:,} files, beside `ast.parse`, s | {ours:.1f} | {plain:.1f} | {ours / plain:.2f} |")


if __name__ == "__main__":
    main()
