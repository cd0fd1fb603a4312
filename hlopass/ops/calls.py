"""Functions, and ops that stand for work which is defined elsewhere."""

from typing import Any

from ..errors import Declined
from ..ir.handles import Op
from .indexing import Nest
from .structured import Indices, Structured

KERNEL = "hlopass.kernel"
_ELEMENTWISE_TARGETS = ("cpu_digamma_ffi", "cpu_lgamma_ffi")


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

    def _index(self, nest: Nest) -> Indices:
        if self.target not in _ELEMENTWISE_TARGETS:
            raise Declined(f"what {self.target} reads is not known")
        return self._alike(nest.over_all(self.result.shape))
