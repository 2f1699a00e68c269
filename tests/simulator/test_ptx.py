"""The simulator catches each fault, passes the same kernel without the fault, and counts rightly."""

import signal

import numpy as np
import pytest

OWN_WORD = "mad.lo.u32 %r0, %t, 4, %base;"
NEIGHBOURS_WORD = "xor.b32 %r1, %t, {0}; mad.lo.u32 %r1, %r1, 4, %base;"
WRITE, READ = OWN_WORD + "st.shared.u32 [%r0], %t;", "ld.shared.u32 %r2, [%r1];"
OTHER_WARP, OTHER_LANE = NEIGHBOURS_WORD.format(32), NEIGHBOURS_WORD.format(1)
BARRIER = "bar.sync 0;"
COPY = "mad.lo.u32 %r0, %t, 16, %base; cp.async.cg.shared.global [%r0], [%own], 16; cp.async.commit_group;"
READ_COPY, READ_OTHERS_COPY = "ld.shared.u32 %r2, [%r0];", "xor.b32 %r1, %r0, 16;" + READ
SHUFFLE = "shfl.sync.bfly.b32 %r1, %t, 1, 31, -1;"

PUBLISH, FENCE = "st.global.u32 [%own], %t;", "membar.gl;"
COUNT = "setp.eq.u32 %p0, %t, 0; @%p0 atom.global.inc.u32 %r0, [%own+4], 9;"
TAKE = BARRIER + "ld.global.cg.u32 %r1, [%own];"


def either_barrier(condition):
    return f"{condition}; @%p0 bra OTHER; bar.sync 0; bra DONE; OTHER: bar.sync 0; DONE:"


# The kernel with the fault, the same without it, and the message.
FAULTS = {
    "an unknown instruction": ("frob.u32 %r0, %t;", "not.b32 %r0, %t;", "line 16: the instruction frob.u32 is unknown"),
    "an unknown modifier": ("add.sat.s32 %r0, %t, 1;", "add.s32 %r0, %t, 1;", "add.sat.s32 is unknown"),
    "a misaligned global load": (
        "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%own+8];",
        "ld.global.v2.u32 {%r0, %r1}, [%own+8];",
        "a misaligned access of 16 bytes of global memory",
    ),
    "a misaligned shared store": (
        "mad.lo.u32 %r0, %t, 12, %base; st.shared.v2.u32 [%r0], {%t, %t};",
        "mad.lo.u32 %r0, %t, 16, %base; st.shared.v2.u32 [%r0], {%t, %t};",
        "a misaligned access of 8 bytes of shared memory",
    ),
    "a store past shared memory": (
        OWN_WORD + "st.shared.u32 [%r0+15876], %t;",
        OWN_WORD + "st.shared.u32 [%r0+15872], %t;",
        "past the end of shared memory",
    ),
    "unwritten shared memory": (
        WRITE + BARRIER + "ld.shared.u32 %r2, [%r0+4];",
        WRITE + BARRIER + "ld.shared.u32 %r2, [%r0];",
        "a read of unwritten shared memory at byte 512",
    ),
    "a read after another lane's write": (WRITE + OTHER_LANE + READ, WRITE + BARRIER + OTHER_LANE + READ, "a race"),
    "a write after another warp's read": (
        WRITE + BARRIER + OTHER_WARP + READ + WRITE,
        WRITE + BARRIER + OTHER_WARP + READ + BARRIER + WRITE,
        "a race",
    ),
    "a write after many reads": (
        WRITE + BARRIER + "ld.shared.v4.u32 {%r4, %r5, %r6, %r7}, [%base];" + WRITE,
        WRITE + BARRIER + "ld.shared.v4.u32 {%r4, %r5, %r6, %r7}, [%base];" + BARRIER + WRITE,
        "a race",
    ),
    "two writes": ("st.shared.u32 [%base], %t;", "setp.eq.u32 %p0, %t, 5; @%p0 st.shared.u32 [%base], %t;", "a race"),
    "a copy that is not waited for": (
        COPY + "cp.async.wait_group 1;" + BARRIER + READ_COPY,
        COPY + "cp.async.wait_group 0;" + READ_COPY,
        "awaits an asynchronous copy",
    ),
    "another's copy with no barrier": (
        COPY + BARRIER + "cp.async.wait_all;" + READ_OTHERS_COPY,
        COPY + "cp.async.wait_all;" + BARRIER + READ_OTHERS_COPY,
        "a race",
    ),
    "warps at different barriers": (
        either_barrier("setp.lt.u32 %p0, %t, 64"),
        either_barrier("setp.lt.u32 %p0, %t, 128"),
        "threads of one block are at different barriers",
    ),
    "lanes at different barriers": (
        either_barrier("setp.lt.u32 %p0, %t, 7"),
        "setp.lt.u32 %p0, %t, 7; @%p0 bra MEET; not.b32 %r0, %t; MEET: bar.sync 0;",
        "threads of one warp are at different barriers",
    ),
    "a warp that ends before a barrier": (
        "setp.ge.u32 %p0, %t, 96; @%p0 ret;" + BARRIER,
        BARRIER + "setp.ge.u32 %p0, %t, 96; @%p0 ret;",
        "or have ended",
    ),
    "a shuffle in part of a warp": (
        "setp.lt.u32 %p0, %t, 7; @%p0 ret;" + SHUFFLE,
        "setp.lt.u32 %p0, %t, 32; @%p0 ret;" + SHUFFLE,
        "only part of a warp",
    ),
    "no fence before a block counts itself": (
        PUBLISH + BARRIER + COUNT,
        PUBLISH + FENCE + BARRIER + COUNT,
        "published the block's writes",
    ),
    "no barrier before a block counts itself": (
        PUBLISH + FENCE + COUNT,
        PUBLISH + BARRIER + FENCE + COUNT,
        "published the block's writes",
    ),
    "no fence after a block counts itself": (
        PUBLISH + FENCE + BARRIER + COUNT + TAKE,
        PUBLISH + FENCE + BARRIER + COUNT + "@%p0 " + FENCE + TAKE,
        "no fence after its atomic increment",
    ),
    "a stale read": (
        "ld.global.nc.u32 %r0, [%own]; st.global.u32 [%own], %t;",
        "ld.global.u32 %r0, [%own]; st.global.u32 [%own], %t;",
        "read-only cache",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_aborts(launch, name):
    faulty, sound, message = FAULTS[name]
    outcome = launch(faulty)
    assert outcome.status == -signal.SIGABRT
    assert message in outcome.message
    outcome = launch(sound)
    assert outcome.status == 0, outcome.message


def test_an_instruction_that_the_target_or_the_version_lacks_aborts(launch):
    assert "needs sm_80, but the module is for sm_72" in launch(COPY, board="xavier", sm=72).message
    assert "needs PTX 7.0, but the module is older" in launch(COPY, version="6.5").message


def test_a_module_that_the_board_or_its_driver_lacks_is_rejected(launch):
    assert "cuModuleLoadDataEx gave error 218" in launch("", board="xavier", sm=80).message
    assert "cuModuleLoadDataEx gave error 218" in launch("", board="tx2", sm=53, version="7.0").message
    assert "cuModuleLoadDataEx gave error 222" in launch("", board="xavier", sm=72, version="7.5").message
    assert launch("", board="tx2", sm=53, version="6.5").status == 0


def test_an_access_past_an_allocation_kills_the_context(launch):
    assert "gave error 700" in launch("ld.global.u32 %r0, [%own+128];").message
    assert launch("ld.global.u32 %r0, [%own+124];").status == 0


LANE, FIRST = np.arange(128) % 32, np.arange(128) // 32 * 32


@pytest.mark.parametrize(
    ("shuffle", "sources"),
    [
        ("bfly.b32 %r0, %t, 5, 31", LANE ^ 5),
        ("down.b32 %r0, %t, 3, 31", np.where(LANE + 3 < 32, LANE + 3, LANE)),
        ("up.b32 %r0, %t, 3, 0", np.where(LANE >= 3, LANE - 3, LANE)),
        ("idx.b32 %r0, %t, 2, 0x181f", LANE // 8 * 8 + 2),
        ("down.b32 %r0, %t, 1, 0x1c1f", np.where(LANE % 4 < 3, LANE + 1, LANE)),
    ],
)
def test_shuffles(launch, shuffle, sources):
    assert np.array_equal(launch(f"shfl.sync.{shuffle}, -1; st.global.u32 [%own], %r0;").words[:, 0], FIRST + sources)


def test_a_copy_fills_what_its_source_lacks_with_zeros(launch):
    body = """mad.lo.u32 %r0, %t, 16, %base; and.b32 %r1, %t, 16;
        cp.async.cg.shared.global [%r0], [%own], 16, %r1; cp.async.wait_all;
        ld.shared.u32 %r2, [%r0+12]; st.global.u32 [%own+64], %r2;"""
    assert np.array_equal(launch(body, np.full((128, 32), 9, np.uint32)).words[:, 16], np.where(LANE < 16, 0, 9))


def test_lanes_that_part_are_counted_once_where_they_meet(launch):
    outcome = launch("""and.b32 %r0, %t, 3; mov.f32 %f0, 0f00000000;
        LOOP: fma.rn.f32 %f0, %f0, 0f40000000, 0f3F800000; setp.gt.s32 %p0, %r0, 0; sub.s32 %r0, %r0, 1; @%p0 bra LOOP;
        st.global.f32 [%own], %f0;""")
    assert np.array_equal(outcome.words[:, 0].view("f"), 2 ** (LANE % 4 + 1) - 1)
    per_warp = {"mma": 0, "fma": 4, "arithmetic": 2 + 2 * 4, "move": 4, "global": 1, "shared": 0, "control": 4 + 1}
    assert outcome.counts["instructions"] == {kind: 4 * count for kind, count in per_warp.items()}


def test_sectors(launch):
    adjacent = "mad.wide.s32 %own, %t, -124, %own;"
    assert launch("ld.global.u32 %r0, [%own];").counts["sectors"] == 128
    assert launch(adjacent + "ld.global.u32 %r0, [%own];").counts["sectors"] == 16
    assert launch(adjacent + "ld.global.u32 %r0, [%own+4];").counts["sectors"] == 20


@pytest.mark.parametrize(
    ("stride", "store", "passes"),
    [(4, "u32 [%r0], %t", 1), (8, "u32 [%r0], %t", 2), (128, "u32 [%r0], %t", 32), (8, "v2.u32 [%r0], {%t, %t}", 1)],
)
def test_bank_conflicts(launch, stride, store, passes):
    counts = launch(f"mad.lo.u32 %r0, %t, {stride}, %base; st.shared.{store};").counts
    assert (counts["conflicts"], counts["main_loop_conflicts"]) == (4 * (passes - 1), 0)


def test_conflicts_in_the_main_loop_are_told_apart(launch):
    store = "st.shared.v4.u32 [%r0], {%t, %t, %t, %t};"
    counts = launch(f"""mad.lo.u32 %r0, %t, 32, %base; mov.u32 %r1, 3; {store}
        LOOP: bar.sync 0; {store} sub.s32 %r1, %r1, 1; setp.gt.s32 %p0, %r1, 0; @%p0 bra LOOP;""").counts
    assert (counts["conflicts"], counts["main_loop_conflicts"]) == (4 * 16, 3 * 16)
