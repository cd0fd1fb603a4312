"""What a rule or a pass is handed."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

from jax.extend.mlir import ir

from ..errors import Declined, Error
from ..ir.editor import Editor
from ..ir.handles import Op, Value
from ..ir.locations import SourceLine
from . import numerics as levels
from .remarks import Kind, Remark
from .target import Target


@dataclasses.dataclass
class Attempt:
    """One rule, being tried on one op."""

    note: str | None = None


class Rewriter(Editor):
    """Looks at a module, builds ops in it, and records why.

    `options` is the running pass, `target` what it compiles for, and `numerics` the user's level.
    """

    def __init__(self, module: ir.Module, options: Any, target: Target, numerics: str) -> None:
        super().__init__(module, target.platforms)
        self.options = options
        self.target = target
        self.numerics = numerics
        self._remarks: list[Remark] = []
        self._attempt: Attempt | None = None

    def decline(self, reason: str) -> NoReturn:
        """Ends the rule, or the pass if no rule is running, and records why."""
        raise Declined(reason)

    def expect(self, value: Value, *names: str) -> Op:
        """The op that computes `value`. Declines unless it has one of these names."""
        op = value.owner
        if op is None or op.name not in names:
            found = "an argument" if op is None else op.name
            self.decline(f"expected {' or '.join(names)}, found {found}")
        return op

    def require_numerics(self, level: str, why: str = "") -> None:
        """Declines unless the user allows `level`. For a rule whose need depends on the op."""
        if not levels.allows(self.numerics, level):
            self.decline(f'it would apply at numerics="{level}"' + f", as {why}" * bool(why))

    def require_unsharded(self, op: Op) -> None:
        """Declines if XLA has yet to partition the op."""
        if (devices := self.devices(op)) > 1:
            self.decline(
                f"its axes may be sharded over {devices} devices; inside shard_map it would apply"
            )

    def weigh(self, objection: Callable[..., str | None], *args: Any) -> None:
        """Declines if `objection(*args)` gives a reason why the rewrite would not pay.

        This keeps profit apart from legality: `force=true` skips it.
        """
        if not self.options.force and (reason := objection(*args)):
            self.decline(reason)

    def note(self, message: str) -> None:
        """What `explain` says if the running rule fires, in place of its docstring."""
        if self._attempt is None:
            raise Error("note() is for rules; a pass calls remark()")
        self._attempt.note = message

    def remark(self, kind: Kind, message: str, source: SourceLine | None = None) -> None:
        """Records what a pass did. A `warning` is also shown to a user who did not ask."""
        self._remarks.append(Remark(kind, self.options.name, message, source=source))

    def _check_may_change(self) -> None:
        super()._check_may_change()
        if self._attempt is not None:
            raise Error("a rule returns its replacement; only a pass's run() changes the module")
