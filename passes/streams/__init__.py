"""`assign-streams`."""

import dataclasses

from hlopass import Pass, Rewriter, Target

from .regions import outline_marked_work

_GPUS = ("cuda", "rocm")


@dataclasses.dataclass(frozen=True)
class AssignStreams(Pass):
    """Outline work that is marked for a GPU stream into the form that XLA honours

    The mark is `hlopass.stream(n)`, or a bare `_xla_stream_annotation`.
    """

    default_position = 900  # last, so that it sees the ops that other passes leave

    def is_default(self, target: Target) -> bool:
        return any(platform in _GPUS for platform in target.platforms)

    def run(self, rw: Rewriter) -> None:
        outline_marked_work(rw, has_streams=self.is_default(rw.target))
