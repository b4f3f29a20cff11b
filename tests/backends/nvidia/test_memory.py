"""Allocations, and migrations of unified memory."""

import pytest

from tests.importers.written_traces import cells
from tests.memory.test_peak import build_cuda_allocator


def test_the_peak_has_the_lines_and_stacks_of_the_blocks_that_were_alive(profiled):
    ran = profiled("""
        cuda, pitch = Cuda(), c_size_t()
        def allocate(size):
            return cuda.make("cuMemAlloc_v2", c_size_t(size))
        earlier = allocate(7)
        with gp.Session():
            kept = allocate(5_000_000_000)
            cuda.call("cuMemFree_v2", earlier)
            cuda.call("cuMemFreeAsync", cuda.make("cuMemAllocAsync", c_size_t(100), None), None)
            cuda.make("cuMemAllocPitch_v2", byref(pitch), c_size_t(500), c_size_t(10), 4)
            cuda.make("cuMemAllocAsync", c_size_t(3000), None)  # last
            cuda.call("cuMemFree_v2", kept)
            allocate(4_000_000_000)
        """)
    assert cells(ran.profile.peak_memory(), "device", "kind", "line", "bytes") == [
        ("nvidia:0", "buffer", ran.line("cuMemAlloc_v2"), 5_000_000_000),
        ("nvidia:0", "buffer", ran.line("cuMemAllocPitch"), 5120),
        ("nvidia:0", "buffer", ran.line("# last"), 3000),
    ]
    callers = dict(cells(ran.profile.peak_memory(inclusive=True), "line", "bytes"))
    assert callers[ran.line("kept = ")] == 5_000_000_000


def test_pytorchs_blocks_are_not_counted_a_second_time(profiled, tmp_path):
    ran = profiled(f"""
        import torch
        cuda, report = Cuda(), ctypes.CDLL("{build_cuda_allocator(tmp_path)}").report
        report.argtypes = [ctypes.c_long] * 4 + [ctypes.c_int]
        with gp.Session():
            cuda.make("cuMemAlloc_v2", c_size_t(300))
            report(cuda.make("cuMemAlloc_v2", c_size_t(2000)).value, 500, 500, 2000, 0)
            cuda.make("cuMemAlloc_v2", c_size_t(4000))
        """)
    sizes = ran.profile.peak_memory().groupby("kind")["bytes"].sum().to_dict()
    assert sizes == {"buffer": 4300, "tensor": 500, "cached": 1500}


def test_an_allocation_that_fails_is_none(profiled):
    script = """
        cuda, size = Cuda(), c_size_t(100)
        with gp.Session():
            assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(byref(ctypes.c_void_p(5)), size) == 2
        """
    assert profiled(script, cuMemAlloc_v2=2).profile.peak_memory().empty


MIGRATING = """
    cuda = Cuda()
    for _ in range({profiles}):
        with gp.Session(metrics="none") as session:
            {first}
            session.profile
            cuda.spin(MS)
            for counter in 1, 2, 8, 4:
                cuda.call("stand_in_migrate", counter, c_size_t(4096 * counter))
    print(history())
    """
MANAGED = 'cuda.make("cuMemAllocManaged", c_size_t(2**20), 1)'
MIGRATIONS = [
    ("copy to device (migration)", 4096, "nvidia:0", None, None),
    ("copy to host (migration)", 8192, "nvidia:0", None, None),
    ("copy between devices (migration)", 32_768, "nvidia:0", None, None),
]


def migrations(profile):
    copies = profile.commands.query("kind == 'copy'")
    assert copies["duration_ns"].notna().all()
    return cells(copies, "name", "bytes", "device", "queue", "line")


@pytest.mark.parametrize("profiles", [1, 2])
def test_migrations_are_recorded_once_managed_memory_has_been_seen(profiled, profiles):
    ran = profiled(MIGRATING.format(profiles=profiles, first=MANAGED))
    assert (migrations(ran.profile), ran.noted("first ones may be missing")) == (MIGRATIONS, profiles == 1)
    assert "while-enabled" not in ran.printed
    assert "(migration)" in ran.profile._repr_html_()


@pytest.mark.parametrize(
    ("setting", "first", "expected"), [("", "", []), ("0", MANAGED, []), ("1", "", MIGRATIONS)]
)
def test_nobody_else_pays_for_them_and_a_setting_decides(profiled, setting, first, expected):
    ran = profiled(MIGRATING.format(profiles=1, first=first), env={"GPUPROF_UNIFIED_MEMORY": setting})
    assert (migrations(ran.profile), ran.profile.notes) == (expected, [])
    assert ("unified" in ran.printed) == bool(expected)


def test_a_refusal_costs_only_the_migrations(profiled):
    script = MIGRATING.format(profiles=1, first=MANAGED)
    ran = profiled(script, cuptiActivityConfigureUnifiedMemoryCounter=30)
    assert (len(ran.profile.commands), ran.noted("peer access between all GPUs")) == (1, True)
