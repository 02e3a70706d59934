"""Threads, warps and barriers.

A launch is a grid of programs, each of a few warps of 32 threads. Here one warp runs alone up to its next barrier, and
then the next one does. That is the most that warps may drift apart, so a missing barrier gives a wrong result in one
order of the warps or in the other. For speed, the same warp of all programs runs at once, as [programs, 32] arrays.
"""

from dataclasses import dataclass

import numpy as np

from tests.ptx.arithmetic import compute, decoded, encoded, width
from tests.ptx.memory import RUBBISH, Fault, GlobalMemory, Parameters, SharedMemory
from tests.ptx.parsing import Kernel, constant, members

LANES = np.arange(32)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int]
    memories: dict[str, GlobalMemory | SharedMemory | Parameters]


def run(kernel, grid, parameters, tensors, shared_bytes, warps):
    """Run a launch to its end. `parameters` are bits. `warps` lists the warps in the order of their turns."""
    memories = {"global": GlobalMemory(tensors), "shared": SharedMemory(grid[0] * grid[1], shared_bytes)}
    memories["param"] = Parameters(parameters)
    running = [Warp(Launch(kernel, grid, memories), number) for number in warps]
    with np.errstate(all="ignore"):  # threads that skip an instruction compute it too, on rubbish
        while any(warp.waiting for warp in running):
            first, *others = [warp.run_to_barrier() for warp in running]
            if any(other != first for other in others):
                raise Fault("a program's warps wait at different barriers")


class Warp:
    def __init__(self, launch, number):
        self._launch, (columns, rows) = launch, launch.grid
        self._programs, lanes = np.meshgrid(np.arange(columns * rows), LANES, indexing="ij")
        given = {"%tid.x": 32 * number + lanes, "%ctaid.x": self._programs % columns}
        given |= {"%ctaid.y": self._programs // columns, "global_smem": 0 * lanes}
        self._registers = {name: encoded(values) for name, values in given.items()}
        self.waiting = {0: np.ones(lanes.shape, bool)}  # the threads that are at each instruction

    def run_to_barrier(self):
        """Returns the programs that now wait after each barrier. Threads that took other branches meet again."""
        kernel, stopped = self._launch.kernel, {}
        while self.waiting:
            threads = self.waiting.pop(place := min(self.waiting))
            instruction = kernel.instructions[place]
            active = threads & self._holds(instruction.guard) if instruction.guard else threads
            try:
                if instruction.name in ("bar", "shfl", "redux", "ldmatrix", "stmatrix"):
                    _require_whole_warps(active)
                if instruction.name == "bra":
                    _send(active, self.waiting, kernel.labels[instruction.operands[0]])
                elif instruction.name == "bar":
                    _send(active, self.waiting if "warp" in instruction.modifiers else stopped, place + 1)
                elif instruction.name != "ret" and active.any():
                    getattr(self, f"_{instruction.name}", self._arithmetic)(instruction, active)
            except Exception as error:
                error.add_note(f"at {instruction}")
                raise
            _send(threads & ~active if instruction.name in ("bra", "bar", "ret") else threads, self.waiting, place + 1)
        self.waiting = stopped
        return {place: threads[:, 0].tolist() for place, threads in stopped.items()}

    # Registers

    def _read(self, operand):
        if operand not in self._registers:
            bits = int.from_bytes([RUBBISH] * 8) if operand[0] in "%_" else constant(operand)
            self._registers[operand] = np.full(self._programs.shape, bits, np.uint64)
        return self._registers[operand]

    def _write(self, register, bits, active):
        self._registers[register] = np.where(active, bits, self._read(register))

    def _holds(self, guard):
        return decoded(self._read(guard.lstrip("!")), "pred") != guard.startswith("!")

    def _arithmetic(self, instruction, active):
        target, *operands = instruction.operands
        self._write(target, compute(instruction.name, instruction.modifiers, list(map(self._read, operands))), active)

    def _mov(self, instruction, active):
        """It also splits a register into a vector of narrower ones, or joins one."""
        targets, sources = map(members, instruction.operands)
        bits = width(instruction.modifiers[-1])
        step = bits // len(sources)
        whole = sum((self._read(source) & 2**step - 1) << step * i for i, source in enumerate(sources))
        for i, target in enumerate(targets):
            self._write(target, whole >> bits // len(targets) * i, active)

    # Memory

    def _address(self, operand):
        """Of [base+offset]."""
        return sum(map(self._read, operand.strip("[]").split("+"))).view(np.int64)

    def _load(self, space, addresses, registers, kind, active):
        size = width(kind) // 8
        memory, places = self._launch.memories[space].locate(
            self._programs[active], addresses[active], size * len(registers)
        )
        for register, values in zip(registers, memory[places].view(f"u{size}").T, strict=True):
            bits = np.zeros(active.shape, np.uint64)
            bits[active] = decoded(values, kind) if kind[0] == "s" else values  # a signed value is extended
            self._write(register, bits, active)

    def _store(self, space, addresses, registers, kind, active):
        size = width(kind) // 8
        memory, places = self._launch.memories[space].locate(
            self._programs[active], addresses[active], size * len(registers)
        )
        values = np.stack([self._read(register)[active] for register in registers], 1)
        memory[places] = values.astype(f"u{size}").view(np.uint8)

    def _ld(self, instruction, active):
        (space, *_, kind), (targets, source) = instruction.modifiers, instruction.operands
        self._load(space, self._address(source), members(targets), kind, active)

    def _st(self, instruction, active):
        (space, *_, kind), (target, sources) = instruction.modifiers, instruction.operands
        self._store(space, self._address(target), members(sources), kind, active)

    def _atom(self, instruction, active):
        """One thread after another. Each gets the value that it found."""
        (space, *_, operation, kind), (target, address, operand) = instruction.modifiers, instruction.operands
        for thread in zip(*active.nonzero(), strict=True):
            (alone := np.zeros_like(active))[thread] = True
            self._load(space, self._address(address), [target], kind, alone)
            self._write("_", compute(operation, [kind], [self._read(target), self._read(operand)]), alone)
            self._store(space, self._address(address), ["_"], kind, alone)

    # Between the threads of a warp

    def _shfl(self, instruction, active):
        """Each thread reads another's register: the lane that it names, or its own lane xor a mask."""
        target, source, selector, *_ = instruction.operands
        selected = self._read(selector).astype(np.int64) % 32
        lanes = {"idx": selected, "bfly": LANES ^ selected}[instruction.modifiers[1]]
        self._write(target, np.take_along_axis(self._read(source), lanes, 1), active)

    def _redux(self, instruction, active):
        (_, operation, kind), (target, source, _) = instruction.modifiers, instruction.operands
        values = decoded(self._read(source), kind)
        reduced = {"max": np.max, "min": np.min, "add": np.sum}[operation](values, 1, keepdims=True)
        self._write(target, encoded(reduced), active)

    def _ldmatrix(self, instruction, active):
        for register, addresses in self._matrix_words(instruction, *instruction.operands):
            self._load("shared", addresses, [register], "b32", active)

    def _stmatrix(self, instruction, active):
        for register, addresses in self._matrix_words(instruction, *reversed(instruction.operands)):
            self._store("shared", addresses, [register], "b32", active)

    def _matrix_words(self, instruction, registers, address):
        """Matrix m has 8 rows of 4 words. Lane 8m + r gives row r's address, and lane 4r + w holds its word w."""
        if "trans" in instruction.modifiers:
            raise NotImplementedError("tests/ptx does not know transposed matrices yet")
        rows = self._address(address)
        return [(each, rows[:, 8 * m + LANES // 4] + 4 * (LANES % 4)) for m, each in enumerate(members(registers))]


def _send(threads, places, place):
    if threads.any():
        places[place] = places[place] | threads if place in places else threads


def _require_whole_warps(threads):
    if (threads.any(1) != threads.all(1)).any():
        raise Fault("only some threads of a warp have come to an instruction that needs all")
