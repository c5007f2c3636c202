"""The innermost loop of a matrix product, for Numba kernels.

Numba cannot keep an array in registers, so the loop is written as LLVM instructions.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from cflenv.kernels.switch import VECTORS

# A tile fills eight vector registers.
ROWS, LANES = 8 if VECTORS == "AVX512" else 4, 16

_INDEX, _INT = ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


@intrinsic
def tile(
    typing: Any, left: Any, right: Any, out: Any, squares: Any, row: Any, column: Any, terms: Any
) -> Any:
    """Adds ``Σₖ left[i, k] · right[k, j]``, over the k in ``terms``, to one tile of ``out``.

    Unless ``squares`` is None, the sum of the same products' squares is added to it. The tile
    starts at (row, column). All are float32, and but for ``left`` their rows are contiguous.
    """
    return numba.void(left, right, out, squares, row, column, terms), _generate


def _generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
    left, right, *outs, terms = (
        context.make_array(kind)(context, builder, value)
        for kind, value in zip(signature.args, values, strict=True)
        if not isinstance(kind, numba.types.Integer | numba.types.NoneType)
    )
    row, column = values[4:6]
    code = _Emitter(builder)
    num_columns = builder.sub(builder.extract_value(right.shape, 1), column)
    # Without AVX-512 a masked store is slow, and LLVM drops a mask that is known to be full.
    with builder.if_else(builder.icmp_signed(">=", num_columns, _INDEX(LANES))) as branches:
        masks = ir.VectorType(ir.IntType(1), LANES)([1] * LANES), None
        for branch, mask in zip(branches, masks, strict=True):
            with branch:
                inside = mask or code.first_lanes(num_columns)
                _add_products(code, left, right, outs, terms, row, column, inside)


def _add_products(
    code: _Emitter, left: Any, right: Any, outs: Any, terms: Any, row: Any, column: Any, inside: Any
) -> None:
    builder = code.builder
    last_row = builder.sub(builder.extract_value(left.shape, 0), _INDEX(1))
    # Rows past the end repeat the last one.
    rows = [
        code.call("llvm.smin.i64", _INDEX, builder.add(row, _INDEX(i)), last_row)
        for i in range(ROWS)
    ]
    sums = [
        [cgutils.alloca_once_value(builder, code.load(out, i, column, inside)) for out in outs]
        for i in rows
    ]
    with cgutils.for_range(builder, terms.nitems) as loop:
        k = builder.load(builder.gep(terms.data, [loop.index]))
        vector = code.load(right, k, column, inside)
        for i, (total, *squares) in zip(rows, sums, strict=True):
            factor = code.spread(builder.load(code.address(left, i, k)))
            if squares:
                product = builder.fmul(factor, vector)
                builder.store(builder.fadd(product, builder.load(total)), total)
                code.add_product(product, product, *squares)
            else:
                code.add_product(factor, vector, total)
    for i, totals in zip(rows, sums, strict=True):
        for out, total in zip(outs, totals, strict=True):
            code.store(builder.load(total), out, i, column, inside)


class _Emitter:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [each.type for each in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def add_product(self, first: Any, second: Any, total: Any) -> None:
        added = self.call("llvm.fma.v16f32", _VECTOR, first, second, self.builder.load(total))
        self.builder.store(added, total)

    def address(self, matrix: Any, i: Any, j: Any) -> Any:
        builder = self.builder
        down, across = cgutils.unpack_tuple(builder, matrix.strides)
        offset = builder.add(builder.mul(i, down), builder.mul(j, across))
        return cgutils.pointer_add(builder, matrix.data, offset)

    def spread(self, scalar: Any) -> Any:
        empty = ir.VectorType(scalar.type, LANES)(None)
        first = self.builder.insert_element(empty, scalar, _INT(0))
        return self.builder.shuffle_vector(first, empty, ir.VectorType(_INT, LANES)(None))

    def first_lanes(self, count: Any) -> Any:
        numbers = ir.VectorType(_INDEX, LANES)(list(range(LANES)))
        return self.builder.icmp_signed("<", numbers, self.spread(count))

    def load(self, matrix: Any, i: Any, j: Any, mask: Any) -> Any:
        address = self.address(matrix, i, j)
        return self.call(
            "llvm.masked.load.v16f32.p0", _VECTOR, address, _INT(4), mask, _VECTOR(None)
        )

    def store(self, vector: Any, matrix: Any, i: Any, j: Any, mask: Any) -> None:
        address = self.address(matrix, i, j)
        self.call("llvm.masked.store.v16f32.p0", ir.VoidType(), vector, address, _INT(4), mask)
