"""Rewrite the StableHLO that JAX lowers to, and put it back into compilation."""

import pkgutil

# In a checkout, the built-in passes are not under this folder. An installed copy supplies them.
__path__ = pkgutil.extend_path(__path__, __name__)

from . import patterns as patterns
from .auditing.report import Audit
from .check.profiles import Profile
from .check.report import Verification
from .errors import Declined, Error, OptionsWarning, PassWarning
from .frontend import linking as _linking
from .frontend.auditing import audit
from .frontend.explaining import explain
from .frontend.exporting import export
from .frontend.installing import Installation, install
from .frontend.jitting import jit
from .frontend.loading import load
from .frontend.profiling import profile
from .frontend.rewriting import rewrite
from .frontend.verifying import verify
from .gpu.streams import stream
from .ir.handles import Op, Value
from .pipeline.explanation import Explanation
from .pipeline.passes import Pass, SelectivePass
from .pipeline.remarks import Remark
from .pipeline.replacing import replace
from .pipeline.rewriter import Rewriter
from .pipeline.rules import rule
from .pipeline.target import Target
from .version import __version__ as __version__

_linking.install()  # so that a saved module's kernels are compiled wherever hlopass is imported

__all__ = [
    "Audit",
    "Declined",
    "Error",
    "Explanation",
    "Installation",
    "Op",
    "OptionsWarning",
    "Pass",
    "PassWarning",
    "Profile",
    "Remark",
    "Rewriter",
    "SelectivePass",
    "Target",
    "Value",
    "Verification",
    "audit",
    "explain",
    "export",
    "install",
    "jit",
    "load",
    "profile",
    "replace",
    "rewrite",
    "rule",
    "stream",
    "verify",
]
