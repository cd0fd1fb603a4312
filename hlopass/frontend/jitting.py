"""`hlopass.jit`: a real `jax.jit` around a tagged one, so that a cached call costs the same."""

import dataclasses
import functools
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import jax

from .. import compat
from ..check import tuning
from ..errors import Error, PassWarning
from ..pipeline.building import PipelineSpec
from ..pipeline.target import Target
from . import frameworks, outermost, splicing

_STATIC = ("static_argnums", "static_argnames")
_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)

compat.hide_from_tracebacks(__file__)


def jit(
    fun: Callable[..., Any] | None = None,
    /,
    *,
    pipeline: PipelineSpec | None = None,
    numerics: str | None = None,
    target: str | Target | None = None,
    tune: bool | float = False,
    memory_limit: str | int | None = None,
    **jit_options: Any,
) -> Any:
    """`jax.jit`, with a pipeline run on the program before XLA compiles it.

    Given a step from `nnx.jit` or `eqx.filter_jit`, it returns one of the same kind.

    Args:
        pipeline: a string, a pass, a rule, a callable on the module, or a list of these.
            Defaults to `"default"`.
        numerics: `"exact"`, `"rounding"` (the default), `"fast"` or `"lossy"`.
        target: needed only to name a GPU architecture when no such GPU is present. It must agree
            with the platform that JAX lowers for.
        tune: time each legal rewrite on this machine, and keep only those that win.
        memory_limit: for the intermediates, as in `"256MiB"`. The program is tiled to fit, and if
            it cannot be, lowering raises.
        **jit_options: those of `jax.jit`.
    """
    built = tuning.pipeline(pipeline, numerics, tune)
    request = splicing.Request(
        built if memory_limit is None else built.within(memory_limit),
        None if target is None else Target.parse(target),
    )
    options = {k: tuple(v) if isinstance(v, Iterator) else v for k, v in jit_options.items()}
    # The user's own passes may hold state, so only a pipeline of names is known to be the same.
    settings = pipeline, numerics, tune, memory_limit, request.target
    key = settings if isinstance(pipeline, str | None) else None
    decorator = functools.partial(_jit, request=request, options=options, key=key)
    return decorator if fun is None else decorator(fun)


@dataclasses.dataclass(frozen=True)
class Parts:
    """What a `hlopass.jit` function was made from."""

    function: Callable[..., Any]
    request: splicing.Request
    jit: Callable[[Any], Any]  # `jax.jit`, with its options


def parts_of(jitted: Any) -> Parts | None:
    parts = getattr(jitted, "_hlopass", None)
    # functools.wraps copies the attribute to a user's own wrapper, which is another function.
    is_ours = isinstance(parts, Parts) and getattr(jitted, "__wrapped__", None) is parts.function
    return parts if is_ours else None


def _jit(fun: Any, request: splicing.Request, options: dict[str, Any], key: Any) -> Any:
    step, bound, keywords = frameworks.unbound(fun)
    if options and frameworks.changes_arguments(step):
        raise Error(f"give {', '.join(options)} to nnx.jit: a jit around it would lose its updates")
    if (inner := frameworks.jit_in(step)) is None or options:
        return _around(fun, functools.partial(jax.jit, **options), options, request, key)

    def wrap(plain: Any) -> Any:
        make = functools.partial(compat.jit_like, plain)
        return _around(plain.__wrapped__, make, compat.static_options(plain), request, key)

    if parts_of(inner):  # the innermost choice wins
        return fun
    twin = frameworks.holding(step, inner, wrap)
    return functools.partial(twin, *bound, **keywords) if bound or keywords else twin


def _around(
    fun: Any,
    make: Callable[[Any], Any],
    options: dict[str, Any],
    request: splicing.Request,
    key: Any,
) -> Any:
    plain = make(fun)  # raises JAX's own errors for a bad function or option
    static = tuple((name, _frozen(options[name])) for name in _STATIC if name in options)
    jitted = make(_Staged.shared(fun, request, static, key))
    for name, value in vars(plain).items():
        vars(jitted).setdefault(name, value)
    vars(jitted).update(__wrapped__=fun, _hlopass=Parts(fun, request, make))
    return jitted


def _frozen(option: Any) -> Any:
    return option if option is None or isinstance(option, int | str) else tuple(option)


class _Staged:
    """The function that the outer jit traces: `fun`, inside a tagged jit.

    JAX's caches are keyed on the function. So that `hlopass.jit(f)(x)` in a loop compiles once, as
    `jax.jit(f)(x)` does, there is one of these per `f` and settings for as long as `f` lives.
    It must therefore not keep `f` alive; the jitted function does.
    """

    _known: "dict[int, dict[Any, _Staged]]" = {}  # noqa: RUF012
    _lock = threading.RLock()

    def __init__(self, get: Callable[[], Any], request: splicing.Request, static: Any) -> None:
        self._get, self._request, self._static = get, request, static
        self.__name__ = outermost.Name(compat.function_name(get()))
        for name in ("__module__", "__qualname__", "__doc__"):
            if hasattr(get(), name):
                setattr(self, name, getattr(get(), name))
        with self._lock:
            splicing.install()

    @classmethod
    def shared(cls, fun: Any, request: splicing.Request, static: Any, key: Any) -> "_Staged":
        if key is None or not type(fun).__weakrefoffset__:
            return cls.owning(fun, request, static)
        with cls._lock:
            if id(fun) not in cls._known:
                cls._known[id(fun)] = {}
                weakref.finalize(fun, cls._known.pop, id(fun), None)
            known = cls._known[id(fun)]
            # Whoever asks again for a pass that did nothing is to be told again.
            if (key, static) not in known or known[key, static]._request.has_warned:
                known[key, static] = cls(weakref.ref(fun), request, static)
            return known[key, static]

    @classmethod
    def owning(cls, fun: Any, request: splicing.Request, static: Any) -> "_Staged":
        return cls(lambda: fun, request, static)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Staged.owning, (self._get(), self._request, self._static)

    @property
    def __wrapped__(self) -> Any:
        return self._get()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if jax.config.jax_disable_jit:
            return self._call_with_jit_disabled(args, kwargs)
        splicing.require_hook(self.__name__)
        return self._jitted(self._get(), splicing.Tag(self.__name__, self._request))(
            *args, **kwargs
        )

    def _jitted(self, fun: Callable[..., Any], name: str) -> Any:
        """A new function each time, so that only the outer jit caches traces."""

        @functools.wraps(self._get(), updated=())
        def renamed(*args: Any, **kwargs: Any) -> Any:
            if self._request.pipeline.avoids_residuals:
                return jax.checkpoint(lambda: fun(*args, **kwargs), prevent_cse=False)()
            return fun(*args, **kwargs)

        renamed.__name__ = name
        return jax.jit(renamed, **dict(self._static))

    def _call_with_jit_disabled(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The pipeline still applies, unless the function needs real values in order to run."""
        try:
            with jax.disable_jit(False):
                return self._jitted(self, self.__name__)(*args, **kwargs)
        except _NEEDS_VALUES:
            warnings.warn(
                f"{self.__name__} cannot be traced, so under disable_jit it runs with no pipeline",
                PassWarning,
                stacklevel=3,
            )
        return self._get()(*args, **kwargs)
