"""Small XPlane files, encoded here from the format's field numbers."""

from tests.importers.written_databases import SECRET, STARTED_NS


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def event(name, start_ns, end_ns, **stats):
    return name, start_ns, end_ns, stats


def plane(title, lines=(), **own):
    """A line is an id, a name, a start and its events. Details are given by reference, as XLA does."""
    events, stats = {}, {}

    def stat(name, value):
        kind = field(1, stats.setdefault(name, len(stats) + 1))
        if name.endswith("_details"):
            return kind + field(7, stats.setdefault(value, len(stats) + 1))
        return kind + field(5 if isinstance(value, str) else 3 if name == "correlation_id" else 4, value)

    data = field(2, title)
    for number, name, base_ns, rows in lines:
        line = field(1, number) + field(2, name) + field(3, base_ns)
        for label, start_ns, end_ns, values in rows:
            times = field(2, 1000 * (start_ns - base_ns)) + field(3, 1000 * (end_ns - start_ns))
            listed = b"".join(field(4, stat(*pair)) for pair in values.items())
            line += field(4, field(1, events.setdefault(label, len(events) + 1)) + times + listed)
        data += field(3, line)
    data += b"".join(field(6, stat(*pair)) for pair in own.items())
    for number, names in ((4, events), (5, stats)):
        for name, key in names.items():
            data += field(number, field(1, key) + field(2, field(1, key) + field(2, name)))
    return field(1, data)


def write_space(path, *planes, warning=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(planes) + field(4, SECRET) + (field(3, warning) if warning else b""))
    return path


def jax_run(path, started_ns=STARTED_NS, **options):
    """One step on an NVIDIA GPU, in which `dot.1` takes two kernels."""
    sizes, moved = "regs:38 grid:160,2,1 block:128,1,1", "kind_src:pinned kind_dst:device size:4096 async:1"
    commands = [
        event("MemcpyH2D", 2100, 2200, correlation_id=0, memcpy_details=moved),
        event("Memset", 3100, 3150, correlation_id=1, Memset_details="num_bytes:64", hlo_op="dot.1"),
        event("gemm", 3500, 6000, correlation_id=2, kernel_details=sizes, hlo_op="dot.1"),
        event("fusion", 6000, 8000, correlation_id=3, kernel_details=sizes, hlo_op="fusion.2"),
    ]
    host = [
        event("train", 1000, 9000, step_num=0, _r=1),
        event("load batch", 1100, 1900),
        event("MemcpyH2D", 2000, 2050, correlation_id=0, memcpy_details=moved),
        event("PjitFunction(step)", 2900, 4000),
        event("ParseArguments", 2910, 2920),
        event("MemoryAllocation", 2950, 2950, allocator_name="GPU_0_bfc", bytes_allocated=512),
        event("MemoryAllocation", 2960, 2960, allocator_name="gpu_host_bfc", bytes_allocated=9999),
        event("Memset", 3000, 3050, correlation_id=1),
        event("gemm", 3200, 3250, correlation_id=2),
        event("fusion", 3400, 3450, correlation_id=3),
        event("$api.py:3154 block_until_ready", 4100, 8100),
        event("PjRtBuffer::Release", 8200, 8300),
    ]
    lines = [(13, "Stream #13(Compute)", 2000, commands), (99, "XLA Ops", 0, commands)]
    return write_space(
        path,
        plane("/device:GPU:0", lines, gpu_device_name="NVIDIA H100"),
        plane("/device:GPU:1"),
        plane("/host:CPU", [(-(2**40) + 77, "python", 500, host)]),
        plane("Task Environment", profile_start_time=started_ns, command_line_args=SECRET),
        **options,
    )
