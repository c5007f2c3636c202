"""Asking the CPU for memory ahead of its use, in kernels whose order of access it cannot guess."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

_LINE_BYTES = 64


@intrinsic
def prefetch(typing: Any, array: Any) -> Any:
    """Starts loading a contiguous array into the cache. It changes no result."""
    return numba.void(array), _generate


def _generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    size, flag = builder.mul(array.nitems, array.itemsize), ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [array.data.type, flag, flag, flag])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    with cgutils.for_range_slice(builder, size.type(0), size, size.type(_LINE_BYTES)) as (
        offset,
        _,
    ):
        # For reading, into the second-level cache, as data.
        address = cgutils.pointer_add(builder, array.data, offset)
        builder.call(function, [address, flag(0), flag(2), flag(1)])
