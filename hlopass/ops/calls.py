"""Functions, and ops that stand for work which is defined elsewhere."""

import re
from typing import Any

from ..errors import Declined
from ..ir.handles import Op
from .indexing import Nest
from .structured import Indices, Structured

KERNEL = "hlopass.kernel"
_ELEMENTWISE_TARGETS = ("cpu_digamma_ffi", "cpu_lgamma_ffi")
_LAPACK = re.compile(r"lapack_[sdcz](\w+)_ffi")


class Function(Op, names=["func.func"]):
    @property
    def symbol(self) -> str:
        """Its name in the module."""
        return self.attr("sym_name")

    @property
    def is_public(self) -> bool:
        return self.attr("sym_visibility", "public") == "public"

    @property
    def is_kept_apart(self) -> bool:
        """Whether it is marked as not to be inlined."""
        return bool(self.attr("no_inline"))


class Composite(Op, names=["stablehlo.composite"]):
    """An op with a function that defines it. An exported module holds CHLO's ops as these."""

    @property
    def stands_for(self) -> str:
        """The name of the op."""
        return self.attr("name")

    @property
    def is_kernel(self) -> bool:
        """Whether `outline-kernels` made it."""
        return self.stands_for == KERNEL

    @property
    def settings(self) -> dict[str, Any]:
        """That op's attributes."""
        return self.attr("composite_attributes", {})

    @property
    def decomposition(self) -> str:
        """The symbol of the function."""
        return self.attr("decomposition")


class CustomCall(Structured, names=["stablehlo.custom_call"]):
    """It has a map only if its target is known."""

    @property
    def target(self) -> str:
        return self.attr("call_target_name")

    @property
    def lapack_routine(self) -> str | None:
        """Such as `getrf`, if it calls LAPACK on each of a batch of matrices."""
        found = _LAPACK.fullmatch(self.target)
        return found[1] if found else None

    @property
    def settings(self) -> dict[str, Any]:
        """What its handler is told."""
        found = self.attr("mhlo.backend_config") or self.attr("backend_config")
        return found if isinstance(found, dict) else {}

    def _index(self, nest: Nest) -> Indices:
        if self.target not in _ELEMENTWISE_TARGETS:
            raise Declined(f"what {self.target} reads is not known")
        return self._alike(nest.over_all(self.result.shape))
