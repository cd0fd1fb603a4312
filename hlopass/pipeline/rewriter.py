"""What a rule or a pass is handed."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Protocol, TypeVar, overload

from jax.extend.mlir import ir

from ..analysis import costs, propagation
from ..analysis.cache import Analyses
from ..errors import Declined, Error
from ..ir import compiler_options, raw, values
from ..ir.handles import Op, Value, names_of
from ..ir.locations import SourceLine
from ..transform import hints, localizing
from ..transform.editor import Editor, ViewT
from ..transform.fusion_editor import FusingEditor
from ..transform.tracing import Templates
from . import numerics as levels
from .remarks import Kind, Remark
from .rules import Candidate, Rule
from .target import Target

T = TypeVar("T")

ON_SHARDS = "; inside shard_map it would apply"


@dataclasses.dataclass
class Attempt:
    """One rule, being tried on one op."""

    variant: int | None = None  # set if a measurement decides what pays
    is_trial: bool = False  # only to learn whether the rule is legal, and its variants
    is_screened_out: bool = False
    verdict: str = ""
    variants: int = 1
    note: str | None = None
    redirections: dict[Value, Callable[[Value], Value]] = dataclasses.field(default_factory=dict)


class Tuner(Protocol):
    def choose(
        self, op: Op, candidates: Sequence[Candidate], rw: Rewriter
    ) -> tuple[Candidate | None, dict[Rule, str]] | None:
        """The winner, if any beats the op, and a sentence on each rule. None if the thresholds
        are to decide. Declines if it cannot time it."""


@dataclasses.dataclass(frozen=True)
class Setting:
    """What the steps of one run share."""

    target: Target
    numerics: str
    tuner: Tuner | None
    templates: Templates

    def untuned(self) -> Setting:
        return dataclasses.replace(self, tuner=None)

    def spell_out_markers(self, module: ir.Module) -> None:
        editor = Editor(module, self.templates)
        try:
            hints.spell_out(editor, self.target.platform == "cpu", self.target.jax_version)
        finally:
            editor._close()


class Rewriter(FusingEditor):
    """Looks at a module, builds ops in it, and records why.

    `options` is the running pass, `target` what it compiles for, and `numerics` the user's level.
    `firings` counts the rules that have fired in this pass.
    """

    def __init__(
        self, module: ir.Module, options: Any, setting: Setting, analyses: Analyses | None = None
    ) -> None:
        super().__init__(module, setting.templates, analyses)
        self.options = options
        self.target = setting.target
        self.numerics = setting.numerics
        self.firings = 0
        self._setting, self._tuner = setting, setting.tuner
        self._remarks: list[Remark] = []
        self._attempt: Attempt | None = None
        self._sharded_work: list[int] = []  # of each op that was refused as sharded

    def decline(self, reason: str) -> NoReturn:
        """Ends the rule, or the pass if no rule is running, and records why."""
        raise Declined(reason)

    @contextlib.contextmanager
    def screening(self) -> Iterator[None]:
        """Around the checks that most ops fail, because the rule is not about them. `explain` shows
        their reason only where no other rule has more to say."""
        try:
            yield
        except Declined:
            if self._attempt is not None:
                self._attempt.is_screened_out = True
            raise

    @overload
    def expect(self, value: Value, *names: type[ViewT]) -> ViewT: ...
    @overload
    def expect(self, value: Value, *names: str | type[Op]) -> Op: ...
    def expect(self, value: Value, *names: Any) -> Any:
        """The op that computes `value`. Declines unless it has one of these names or views."""
        op, names = value.owner, names_of(*names)
        if op is None or op.name not in names:
            found = "an argument" if op is None else op.name
            self.decline(f"expected {' or '.join(names)}, found {found}")
        return op

    def allows(self, level: str) -> bool:
        """Whether the user's level is at least this one."""
        return levels.allows(self.numerics, level)

    def require_numerics(self, level: str, why: str = "") -> None:
        """Declines unless the user allows `level`. For a rule whose need depends on the op."""
        if not self.allows(level):
            self.decline(f'{levels.HELD_BACK}"{level}"' + f", as {why}" * bool(why))

    def require_unsharded(self, op: Op) -> None:
        """Declines if XLA has yet to partition the op. The pass then runs again, on one shard."""
        if (devices := self.devices(op)) > 1:
            self._sharded_work.append(sum(map(costs.work, op.walk())))
            self.decline(f"its axes may be sharded over {devices} devices{ON_SHARDS}")

    def is_recycled(self, value: Value) -> bool:
        """Whether XLA wants its buffer for a result: it is donated, or a loop's carry."""
        return self._analyses.placement.is_recycled(self._handles.unwrap(value, Value))

    def is_on_host(self, op: Op) -> bool:
        """Whether the user has it run on the host, whatever the target."""
        return self._analyses.placement.is_on_host(self._raw(op))

    def holds_scalar_code(self, op: Op) -> bool:
        """Whether what is inside the op is a part of a reducer or the like, through calls too."""
        return self._analyses.placement.holds_scalar_code(self._raw(op))

    def is_nested(self, op: Op) -> bool:
        """Whether it is in a loop or a branch, through calls too."""
        return self._analyses.placement.is_nested(self._raw(op))

    def may_be_nested(self, op: Op) -> bool:
        """Whether it is nested, or in a jit that another may have put in a loop or a branch."""
        return self._analyses.placement.may_be_nested(self._raw(op))

    def shards(self) -> dict[Op, int]:
        """Into how many parts the partitioner will cut each op's work, or 0 if it will add a
        collective to it. This takes seconds, and declines if it cannot be known."""
        return dict(zip(self.ops(), propagation.shards(self._module), strict=True))

    def shardings(self) -> tuple[propagation.Mesh, dict[Value, propagation.Axes]]:
        """The mesh axes of each dimension of each array, as far as Shardy tells. It is as slow."""
        mesh, found = propagation.shardings(self._module)
        pairs = (pair for pair in zip(self.ops(), found, strict=True) if pair[1])
        arrays = (zip((*op.operands, *op.results), own or (), strict=True) for op, own in pairs)
        return mesh, dict(reversed([pair for each in arrays for pair in each]))

    def per_shard(
        self,
        mesh: propagation.Mesh,
        build: Callable[..., Sequence[Value]],
        operands: Sequence[tuple[Value, propagation.Axes]],
        results: Sequence[tuple[Any, propagation.Axes]],
    ) -> tuple[Value, ...]:
        """`build(*shards)`, on each device. Each of `results` has a `shape` and a `dtype`."""
        anchor = self._anchor()
        whole = [(self._visible(value, anchor), axes) for value, axes in operands]
        types = [(values.tensor_type(x.shape, x.dtype), axes) for x, axes in results]
        made = localizing.manual(self._module, mesh, whole, types, self._raw(anchor))
        block = made.regions[0].blocks[0]
        end = ir.Operation.create("sdy.return", loc=made.location, ip=ir.InsertionPoint(block))
        (op,) = self._adopt([made], inherit={})
        with self.at(last := self._handles.op(end.operation)):
            returned = [self._visible(value, last) for value in build(*op.arguments)]
            ir.Operation.create("sdy.return", [], returned, ip=ir.InsertionPoint(end))
            self._erase(last)
        return op.results

    def require_compiler_options(self, options: Mapping[str, str | int]) -> None:
        """`hlopass.jit` and `install` pass these to XLA. Elsewhere the user is told to."""
        self._check_open()
        compiler_options.require(self._module, options)

    def weigh(self, objection: Callable[..., str | None], *args: Any) -> None:
        """Declines if `objection(*args)` gives a reason why the rewrite would not pay.

        This keeps profit apart from legality: `force=true` skips it, and `tune` measures instead.
        """
        is_measured = self._attempt is not None and self._attempt.variant is not None
        if not (self.options.force or is_measured) and (reason := objection(*args)):
            self.decline(reason)

    def choose(self, usual: T, *others: T) -> T:
        """`usual`, unless `tune` finds one of the others faster. All must be legal."""
        attempt, choices = self._attempt, list(dict.fromkeys((usual, *others)))
        if attempt is None or attempt.variants > 1:
            raise Error("choose() is for rules, once in each; to vary two things, offer pairs")
        attempt.variants = len(choices)
        return choices[min(attempt.variant or 0, len(choices) - 1)]

    def redirect(self, value: Value, build: Callable[[Value], Value]) -> None:
        """Has all that reads `value` read `build(value)` instead; in a rule, only if that fires.

        That is built right after `value`, and may use what the rule has built before there.
        """
        if self._attempt is not None:
            self._attempt.redirections[value] = build
            return
        self._check_may_change()
        self._redirect(value, build)
        self._changed = True

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Rewriter]:
        """A Rewriter on a copy of the module as it stands, to try something out on."""
        self._check_open()
        copy = raw.clone_module(self._module)
        trial = Rewriter(copy, self.options, self._setting.untuned())
        try:
            yield trial
        finally:
            trial._close()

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
