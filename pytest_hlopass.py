"""The pytest plugin for golden files.

pytest loads it in every project, so it stands outside the package and imports JAX only when a
golden file runs. An earlier import would come before a `conftest.py` has set JAX's variables.
"""

import pathlib
import re
from collections.abc import Iterator

import pytest

_UPDATE = "--hlopass-update"
_RUN = re.compile(rb"RUN:\s*hlopass-opt")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("hlopass").addoption(
        _UPDATE, action="store_true", help="rewrite the .out file of each golden .mlir file"
    )


def pytest_collect_file(file_path: pathlib.Path, parent: pytest.Collector) -> "GoldenFile | None":
    """A file that is named, or has an `.out`, is meant as a test even if it has no RUN line."""
    if file_path.suffix != ".mlir":
        return None
    is_meant = parent.session.isinitpath(file_path) or file_path.with_suffix(".out").exists()
    if is_meant or _RUN.search(file_path.read_bytes().replace(b"\0", b"")):  # UTF-16 too
        return GoldenFile.from_parent(parent, path=file_path)
    return None


class GoldenFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        """Functions, and not bare items, so that autouse fixtures apply."""
        yield pytest.Function.from_parent(self, name="output", callobj=lambda: self._check(True))
        yield pytest.Function.from_parent(self, name="results", callobj=lambda: self._check(False))

    def _check(self, is_of_output: bool) -> None:
        from hlopass import Error
        from hlopass.cli import golden

        try:
            if is_of_output:
                golden.check_output(self.path, self.config.getoption(_UPDATE), _UPDATE)
            else:
                golden.check_results(self.path)
        except golden.Unchecked as reason:
            raise pytest.skip.Exception(f"{self.path.name}: {reason}") from None
        except Error as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
