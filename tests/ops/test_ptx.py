"""The simulator of PTX finds the faults that it is there to find."""

import pytest
import torch

from tests.ptx import machine
from tests.ptx.memory import Fault
from tests.ptx.parsing import parse

# Two warps reverse 64 numbers in place, through shared memory.
REVERSE = """
.entry reverse(.param .u64 reverse_param_0) {
    ld.param.b64 %rd1, [reverse_param_0];
    mad.wide.u32 %rd2, %tid.x, 4, %rd1;
    ld.global.b32 %r1, [%rd2];
    shl.b32 %r2, %tid.x, 2;
    st.shared.b32 [%r2], %r1;
    bar.sync 0;
    sub.s32 %r3, 252, %r2;
    ld.shared.b32 %r4, [%r3];
    st.global.b32 [%rd2], %r4;
    ret;
}
"""


def reverses(ptx, count=64, shared_bytes=256):
    numbers = torch.arange(count, dtype=torch.int32)
    machine.run(parse(ptx), (1, 1), [numbers.data_ptr()], [numbers], shared_bytes, [0, 1])
    return numbers.tolist() == list(range(count))[::-1]


def test_a_missing_barrier_gives_a_wrong_result():
    assert reverses(REVERSE) and not reverses(REVERSE.replace("bar.sync 0;", ""))


@pytest.mark.parametrize(
    ("ptx", "sizes", "message"),
    [
        (REVERSE, {"count": 63}, "outside its tensor"),
        (REVERSE, {"shared_bytes": 252}, "outside the shared memory"),
        (REVERSE.replace("%r1, [%rd2]", "%r1, [%rd2+2]"), {}, "no multiple of 4"),
        (REVERSE.replace("bar.sync", "setp.lt.u32 %p1, %tid.x, 32; @%p1 bar.sync"), {}, "different barriers"),
        (REVERSE.replace("bar.sync", "setp.lt.u32 %p1, %tid.x, 7; @%p1 bar.sync"), {}, "only some threads"),
    ],
    ids=["global", "shared", "alignment", "warps", "threads"],
)
def test_a_stray_address_or_a_barrier_that_not_all_reach_is_a_fault(ptx, sizes, message):
    with pytest.raises(Fault, match=message):
        reverses(ptx, **sizes)
