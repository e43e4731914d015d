"""All that touches numba: compiling a loop, and the few instructions that it has no name for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from gramshard.runtime.jit import ArrayType, add_scaled, prefetch, word_at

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
            loop.recompile()  # which empties the cache's index, so that the next process mends it
        loop = numba.njit(**_OPTIONS)(function)
        loop.compile(signature)
    loop.disable_compile()
    return loop


def _type_of(kind: Any) -> Any:
    if not isinstance(kind, ArrayType):
        return numba.typeof(kind())
    element = numba.from_dtype(np.dtype(kind.dtype))
    return types.Array(element, kind.dimensions, "C", readonly=not kind.writable)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])


def _emit_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer, number = ir.IntType(8).as_pointer(), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
    address = builder.bitcast(_address(context, builder, signature, arguments), pointer)
    hints = map(number, (_READ, _KEEP_IN_ALL_CACHES, _DATA))
    builder.call(
        builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind), [address, *hints]
    )
    return context.get_dummy_value()


def _emit_word_at(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    address = _address(context, builder, signature, arguments)
    return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)


def _emit_add_scaled(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """LLVM's own vector loop starts at 32 floats, after a test for overlap. An embedding has 16."""
    target, source = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args[:2], arguments, strict=False)
    )
    size, done = target.nitems, target.nitems.type(0)
    for lanes in (16, 4, 1):
        kind, end = ir.VectorType(ir.FloatType(), lanes), builder.and_(size, size.type(-lanes))
        scales = builder.shuffle_vector(
            builder.insert_element(kind(ir.Undefined), arguments[2], size.type(0)),
            kind(ir.Undefined),
            ir.VectorType(ir.IntType(32), lanes)(None),
        )
        with cgutils.for_range_slice(builder, done, end, size.type(lanes)) as (at, _):
            to, of = (
                builder.bitcast(builder.gep(x.data, [at]), kind.as_pointer())
                for x in (target, source)
            )
            product = builder.fmul(builder.load(of, align=4), scales)
            builder.store(builder.fadd(builder.load(to, align=4), product), to, align=4)
        done = end
    return context.get_dummy_value()


def _teach(function: Callable[..., Any], result: Any, emit: Callable[..., Any]) -> None:
    type_callable(function)(lambda _: lambda array, at: result(array, types.int64))
    lower_builtin(function, types.Array, types.int64)(emit)


_teach(prefetch, types.void, _emit_prefetch)
_teach(word_at, types.uint64, _emit_word_at)
type_callable(add_scaled)(lambda _: lambda to, of, scale: types.void(to, of, types.float32))
lower_builtin(add_scaled, types.Array, types.Array, types.float32)(_emit_add_scaled)
