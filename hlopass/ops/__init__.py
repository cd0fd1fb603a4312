"""What each op means: a typed view, and its indexing map.

An op that has a view is an instance of it, so `isinstance(value.owner, Dot)` is all that it takes.
"""

from .calls import Composite, CustomCall, Function
from .indexing import Dim, Index, IndexingMap, Lookup, Role, long_axes
from .loops import Carry, Loop, before_loops
from .markers import Boundary, Marker, Rounded, Stored
from .matcher import Match, find, match
from .moves import (
    Broadcast,
    Concatenate,
    DynamicSlice,
    DynamicUpdateSlice,
    Pad,
    Reshape,
    Reverse,
    Slice,
    Transpose,
    is_move,
)
from .products import Convolution, Dot, DotAxes
from .reductions import Reduce, Reducing, SelectAndScatter, Span, Window
from .scatters import Gather, Indexed, Scatter
from .sorts import Fft, Sort, SortKey, TopK
from .structured import Barrier, Compare, Constant, Elementwise, Iota, Structured

__all__ = [
    "Barrier",
    "Boundary",
    "Broadcast",
    "Carry",
    "Compare",
    "Composite",
    "Concatenate",
    "Constant",
    "Convolution",
    "CustomCall",
    "Dim",
    "Dot",
    "DotAxes",
    "DynamicSlice",
    "DynamicUpdateSlice",
    "Elementwise",
    "Fft",
    "Function",
    "Gather",
    "Index",
    "Indexed",
    "IndexingMap",
    "Iota",
    "Lookup",
    "Loop",
    "Marker",
    "Match",
    "Pad",
    "Reduce",
    "Reducing",
    "Reshape",
    "Reverse",
    "Role",
    "Rounded",
    "Scatter",
    "SelectAndScatter",
    "Slice",
    "Sort",
    "SortKey",
    "Span",
    "Stored",
    "Structured",
    "TopK",
    "Transpose",
    "Window",
    "before_loops",
    "find",
    "is_move",
    "long_axes",
    "match",
]
