"""Rewrite the StableHLO that JAX lowers to, and put it back into compilation."""

import pkgutil

# In a checkout, the built-in passes are not under this folder. An installed copy supplies them.
__path__ = pkgutil.extend_path(__path__, __name__)

from .check.report import Verification
from .errors import Error, PassWarning
from .frontend.explaining import explain
from .frontend.exporting import export
from .frontend.jitting import jit
from .frontend.rewriting import rewrite
from .frontend.verifying import verify
from .gpu.streams import stream
from .ir.handles import Op, Value
from .pipeline.passes import Pass, SelectivePass
from .pipeline.remarks import Explanation, Remark
from .pipeline.rewriter import Rewriter
from .pipeline.rules import rule
from .pipeline.target import Target

__version__ = "0.1.0"

__all__ = [
    "Error",
    "Explanation",
    "Op",
    "Pass",
    "PassWarning",
    "Remark",
    "Rewriter",
    "SelectivePass",
    "Target",
    "Value",
    "Verification",
    "explain",
    "export",
    "jit",
    "rewrite",
    "rule",
    "stream",
    "verify",
]
