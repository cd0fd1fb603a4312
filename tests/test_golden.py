"""The pytest plugin runs the files in `golden/`. This checks that they cover every rule."""

from hlopass.pipeline import building, registry
from support import ROOT

INPUTS = sorted((ROOT / "tests" / "golden").glob("*/*.mlir"))


def test_every_built_in_rule_fires_and_declines_in_some_golden_file():
    remarks = "".join(path.with_suffix(".out").read_text() for path in INPUTS)
    for name, thing in registry.Registry().load_all().items():
        if building.is_pass_class(thing) and thing.__module__.startswith("hlopass."):
            for origin in [f"{name}/{rule.name}" for rule in thing.rules] or [name]:
                assert f"fired    {origin}:" in remarks
                assert f"declined {origin}:" in remarks
