"""Outside passes register as the built-in ones do."""

import os

from support import python

PACKAGE = """
import dataclasses, hlopass

@dataclasses.dataclass(frozen=True)
class Greet(hlopass.Pass):
    name_of_guest: str = "nobody"
    default_position = 1

    def run(self, rw):
        rw.remark("fired", f"hello, {self.name_of_guest}")
"""
USER = """
import warnings, hlopass
warnings.showwarning = lambda message, *_: print(message)
for pipeline in ("greet{name-of-guest=you}", "default"):
    print(hlopass.explain(abs, 1.0, pipeline=pipeline))
"""


def test_an_entry_point_gives_a_name_and_a_place_in_default(tmp_path):
    (tmp_path / "greetings.py").write_text(PACKAGE)
    metadata = tmp_path / "greetings-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: greetings\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        "[hlopass.passes]\ngreet = greetings:Greet\nbroken = greetings:Missing\n"
    )
    output = python("-c", USER, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert "greet: hello, you" in output
    assert "greet: hello, nobody" in output
    assert "cannot load pass 'broken'" in output
