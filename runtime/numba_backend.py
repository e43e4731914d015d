"""All that touches numba: compiling a loop, and the one instruction that it lacks."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from gramshard.runtime.jit import ArrayType, prefetch

_READ, _KEEP_IN_ALL_CACHES, _DATA = 0, 3, 1
_OPTIONS = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},  # lets sums use vector instructions, and keeps NaN
    "error_model": "numpy",
    "forceinline": True,
    "no_cfunc_wrapper": True,
    "_nrt": False,  # no loop allocates, so none need count references
}


def compile_loop(function: Callable[..., Any], kinds: Sequence[Any]) -> Any:
    loop = numba.njit(**_OPTIONS)(function)
    signature = tuple(map(_type_of, kinds))
    with suppress(RuntimeError):  # no folder can be written to, as in a read-only container
        loop.enable_caching()
    try:
        loop.compile(signature)
    except Exception:  # a full disk, or whatever unpickling a damaged cache file raises
        with suppress(OSError):
            loop.recompile()  # which empties the cache's index, so that the next process repairs it
        loop = numba.njit(**_OPTIONS)(function)
        loop.compile(signature)
    loop.disable_compile()
    return loop


def _type_of(kind: Any) -> Any:
    if not isinstance(kind, ArrayType):
        return numba.typeof(kind())
    element = numba.from_dtype(np.dtype(kind.dtype))
    return types.Array(element, kind.dimensions, "C", readonly=not kind.writable)


@type_callable(prefetch)  # type: ignore[untyped-decorator]
def _type_prefetch(_: Any) -> Any:
    return lambda array, at: types.void(array, types.int64)


@lower_builtin(prefetch, types.Array, types.int64)  # type: ignore[untyped-decorator]
def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Emit LLVM's prefetch instruction, which numba has no name for.

    Without it, an epoch takes 1.34 times as long, and predicting 1.14 times as long, on 100,000
    film reviews. `benchmarks/prefetch.py` measures that.
    """
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
    instruction = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
    address = builder.bitcast(builder.gep(array.data, [arguments[1]]), pointer)
    builder.call(instruction, [address, *map(number, (_READ, _KEEP_IN_ALL_CACHES, _DATA))])
    return context.get_dummy_value()
