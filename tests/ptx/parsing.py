"""The text of one kernel as a list of instructions."""

import re
from dataclasses import dataclass

_NOISE = re.compile(r"//.*|^\s*\.(?:loc|reg|pragma)\b.*|^\s*[{}]\s*$", re.MULTILINE)
_STATEMENT = re.compile(r"(?P<label>\$\w+):|(?:@(?P<guard>\S+)\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);")
_OPERAND = re.compile(r"\{[^}]*\}|[^,]+")


@dataclass(frozen=True)
class Instruction:
    """Such as `@%p1 ld.global.v2.b32 {%r1, %r2}, [%rd3+8]`: a guard, a name, modifiers and operands.

    The last modifier is mostly the operands' type. The first operand is mostly the destination.
    """

    guard: str | None  # a predicate, or ! and one: the threads for which it fails skip the instruction
    name: str
    modifiers: list[str]
    operands: list[str]

    def __str__(self):
        return f"{'.'.join([self.name, *self.modifiers])} {', '.join(self.operands)}"


@dataclass(frozen=True)
class Kernel:
    instructions: list[Instruction]
    labels: dict[str, int]  # the instruction that follows each


def parse(ptx):
    body = ptx.partition(".entry")[2].partition("{")[2].partition("$L__func_end")[0]
    kernel = Kernel([], {})
    for found in _STATEMENT.finditer(_NOISE.sub("", body)):
        if found["label"]:
            kernel.labels[found["label"]] = len(kernel.instructions)
            continue
        name, *modifiers = found["opcode"].replace("::cta", "").split(".")
        operands = _OPERAND.findall("".join(found["operands"].split()))
        kernel.instructions.append(Instruction(found["guard"], name, modifiers, operands))
    return kernel


def members(operand):
    """The registers of a vector `{a,b}`, or the single one."""
    return operand.strip("{}").split(",")


def constant(text):
    """The bits of an integer, of a float (written as 0f or 0d and its bits), or of a parameter's address."""
    if "_param_" in text:
        return 8 * int(text.rpartition("_")[2])
    return int(text[2:], 16) if text[:2] in ("0f", "0d") else int(text.removesuffix("U"), 0) % 2**64
