"""Short float32 vectors as values inside Numba kernels.

The compiler vectorises long loops by itself, but it will not keep a 25-feature column in registers. ``load`` gives
such a column as one value with ordinary arithmetic, which LLVM maps onto whatever SIMD the processor has. Nothing
here checks bounds. A value that a loop carries needs a width that is a power of two, or LLVM takes it apart.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model


class Lanes(types.Type):
    """The Numba type of ``width`` float32 values."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Lanes({width})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.FloatType(), kind.width))  # type: ignore[no-untyped-call]


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Lanes) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, args[0])
    index = [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(cgutils.unpack_tuple(builder, args[1]), index_type, strict=True)
    ]
    first = cgutils.get_item_pointer(context, builder, array_type, array, index)
    return builder.bitcast(first, context.get_value_type(kind).as_pointer())


def _spread(context: Any, builder: Any, value: Any, value_type: Any, kind: Lanes) -> Any:
    if isinstance(value_type, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(kind), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, types.float32), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(ir.IntType(32), kind.width), None))


def _is_row_source(array: Any, index: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C" and len(index) == array.ndim)


def _load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """``load(array, index, width)``: the ``width`` values that start at the tuple ``index``."""
    if not isinstance(width, types.IntegerLiteral) or not _is_row_source(array, index):
        return None
    kind = Lanes(width.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, kind), align=4)

    return kind(array, index, width), generate


def _store(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """``store(array, index, values)``: the reverse of ``load``."""
    if not array.mutable or not _is_row_source(array, index):
        return None

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args, values), align=4)

    return types.void(array, index, values), generate


def _full(typing: Any, value: Any, width: Any) -> Any:
    """``full(value, width)``: one number in every lane."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    kind = Lanes(width.literal_value)
    return kind(value, width), lambda context, builder, _, args: _spread(context, builder, args[0], value, kind)


def _lanewise(emit: Callable[..., Any], *operands: Any) -> Any:
    """The signature and code of an operation on vectors, among which plain numbers are spread."""
    kind = next(operand for operand in operands if isinstance(operand, Lanes))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_spread(context, builder, *pair, kind) for pair in zip(args, operands, strict=True)))

    return kind(*operands), generate


def _if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``if_less(a, b, then, otherwise)``: ``np.where(a < b, then, otherwise)``."""

    def emit(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)

    return _lanewise(emit, a, b, then, otherwise)


def _root(typing: Any, values: Any) -> Any:
    """``root(values)``: the square roots."""

    def emit(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(vector.type, [vector.type])
        sqrt = cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{values.width}f32")
        return builder.call(sqrt, [vector])

    return _lanewise(emit, values)


def _total(typing: Any, values: Any) -> Any:
    """``total(values)``: the sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), args[0].type])
        add = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{values.width}f32")
        return builder.call(add, [ir.FloatType()(0), args[0]], fastmath=["reassoc"])

    return types.float32(values), generate


def _define(instruction: str, *operators: Any) -> None:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=["contract"])

    operation: Any = intrinsic(lambda typing, a, b: _lanewise(emit, a, b))

    def choose(a: Any, b: Any) -> Any:
        return (lambda a, b: operation(a, b)) if isinstance(a, Lanes) or isinstance(b, Lanes) else None

    for python_operator in operators:
        overload(python_operator, strict=False)(choose)


load: Any = intrinsic(prefer_literal=True)(_load)
store: Any = intrinsic(_store)
full: Any = intrinsic(prefer_literal=True)(_full)
if_less: Any = intrinsic(_if_less)
root: Any = intrinsic(_root)
total: Any = intrinsic(_total)
_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
