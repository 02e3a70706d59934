"""The instructions that each thread computes from its own registers. A register is 64 bits, whatever its type."""

import operator

import numpy as np
import torch

_NUMPY = {"b": "u", "u": "u", "s": "i", "f": "f"}


def width(kind):
    """Of a type such as s32, in bits."""
    return 8 if kind == "pred" else int(kind.lstrip("bfsu"))


def decoded(bits, kind):
    """A register's values as the given type. bfloat16 is widened to float32."""
    if kind == "pred":
        return (bits & 1).astype(bool)
    if kind == "bf16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    size = width(kind) // 8
    return bits.astype(f"u{size}").view(f"{_NUMPY[kind[0]]}{size}")


def encoded(values):
    return values.view(f"u{values.itemsize}").astype(np.uint64)


def compute(name, modifiers, operands):
    """The bits of the result, from those of the operands."""
    kind = modifiers[-1]
    if name == "cvt":
        return _converted(modifiers[-2], *(decoded(x, kind) for x in operands))
    if name == "selp":
        return np.where(decoded(operands[2], "pred"), operands[0], operands[1])
    if name in ("mul", "mad") and kind[0] != "f":
        return _integer_product(modifiers[0], kind, *operands)
    if name in ("shl", "shr", "bfe"):  # their counts are u32, whatever the type
        values, *counts = decoded(operands[0], kind), *(decoded(x, "u32") for x in operands[1:])
        return encoded(_BY_COUNTS[name](values, *(count.astype(values.dtype) for count in counts)))
    values = [decoded(x, kind) for x in operands]
    if name == "setp":
        return encoded(_compared(modifiers[0], *values))
    if name not in _PLAIN or kind == "bf16":
        raise NotImplementedError(f"tests/ptx does not know {name}.{kind} yet")
    return encoded(_PLAIN[name](*values).astype(values[0].dtype))


def _converted(kind, values, *low):
    if kind == "bf16x2":
        return _converted("bf16", values) << 16 | _converted("bf16", *low)
    if kind == "bf16":
        return encoded(torch.from_numpy(values).bfloat16().view(torch.int16).numpy())
    return encoded(values.astype(f"{_NUMPY[kind[0]]}{width(kind) // 8}"))


def _integer_product(part, kind, a, b, addend=0):
    """The low half of a · b, its high half, or all of it ("wide"), plus the addend."""
    a, b, bits = decoded(a, kind), decoded(b, kind), width(kind)
    if part == "hi":
        return ((a.astype(object) * b.astype(object) >> bits) % 2**bits).astype(np.uint64) + addend
    return a.astype(np.uint64) * b.astype(np.uint64) + addend  # readers ignore the bits beyond their type


def _compared(relation, a, b):
    """With a NaN every relation is false, but for those that end in u."""
    unordered = (a != a) | (b != b)
    if relation in ("nan", "num"):
        return unordered == (relation == "nan")
    holds = getattr(operator, relation[:2])(a, b)
    return holds | unordered if relation.endswith("u") else holds & ~unordered


def _quotient(a, b):
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _bit_field(values, start, length):
    bits = 8 * values.itemsize
    return values << (bits - start - length) >> (bits - length)


def _permuted(low, high, selectors):
    """Four of the 8 bytes of `high` and `low`. Each selector has 3 bits for a byte, and one to take only its sign."""
    both, result = high.astype(np.uint64) << 32 | low, 0
    for place in range(4):
        selector = selectors >> 4 * place
        byte = both >> 8 * (selector & 7) & 0xFF
        result |= np.where(selector & 8, (byte >> 7) * 0xFF, byte) << 8 * place
    return result


_BY_COUNTS = {"shl": np.left_shift, "shr": np.right_shift, "bfe": _bit_field}
_PLAIN = {
    "add": np.add,
    "and": np.bitwise_and,
    "div": _quotient,
    "ex2": np.exp2,
    "fma": lambda a, b, c: a.astype(np.longdouble) * b + c,
    "max": np.fmax,
    "min": np.fmin,
    "mov": np.asarray,
    "mul": np.multiply,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "prmt": _permuted,
    "rem": np.fmod,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "xor": np.bitwise_xor,
}
