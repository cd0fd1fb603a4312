"""`assign-streams`."""

import dataclasses

from hlopass import Error, Pass, Rewriter, SelectivePass, Target
from hlopass.gpu import streams

from . import automatic, marks, regions


@dataclasses.dataclass(frozen=True)
class AssignStreams(SelectivePass):
    """Put marked work, and with `streams=N` independent branches, on GPU streams

    The mark is `hlopass.stream(n)`, or one of JAX's. `where` marks what it selects: for `stream`,
    or else for a stream to each scope that it matches. Beside `streams`, it limits what may move.
    """

    streams: int | None = None
    stream: int | None = None
    # Whether XLA has merged its products already, as it has when `install` runs this inside it.
    after_merging: bool = False

    default_position = 900  # last, so that it sees the ops that other passes leave
    on_shards = "never"

    def __post_init__(self) -> None:
        if self.streams is not None and not (streams.is_id(self.streams) and self.streams > 1):
            raise Error(f"streams is a count from 2 to {streams.MAX_STREAM}, not {self.streams!r}")
        if self.stream is not None:
            streams.check(self.stream)
            if self.streams is not None or not self.where:
                raise Error("stream=N is for what `where` selects; streams=N assigns automatically")

    @property
    def sees_through_calls(self) -> bool:  # type: ignore[override]
        return self.streams is not None or bool(self.where)

    @property
    def merges_duplicates(self) -> bool:  # type: ignore[override]
        """XLA would, but cannot once they are in two regions."""
        return self.streams is not None

    def is_default(self, target: Target) -> bool:
        return streams.has_streams(target)

    def inside_xla(self) -> Pass | None:
        is_automatic = self.streams is not None and not self.where
        return dataclasses.replace(self, after_merging=True) if is_automatic else None

    def run(self, rw: Rewriter) -> None:
        if self.where and self.streams is None:
            marks.mark_selected(rw, self.stream)
        try:
            if any(marks.stream_of(op) is not None for op in rw.ops()):
                regions.outline_marked_work(rw)
            elif self.streams is None:
                rw.decline("no work is marked for a stream")
            if self.streams is not None:
                automatic.spread(rw, self.streams)
        finally:
            used = {marks.stream_of(call) for call in rw.ops("func.call") if marks.is_region(call)}
            rw.require_compiler_options(streams.compiler_options(rw.target, len(used)))
