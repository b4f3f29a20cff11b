by_stride = strides.roofline().set_index("name")
assert (values.get() != 0).all() and set(by_stride["intensity"]) == {1 / 8}
assert set(by_stride["bound"]) == {"memory"}
assert by_stride.loc["stride 64", "device_ns"] > 2 * by_stride.loc["stride 1", "device_ns"]

by_rounds = churning.roofline().set_index("intensity")
assert list(by_rounds["bound"].iloc[[0, -1]]) == ["memory", "compute"]
# The dots climb, and then fall far short of climbing in step with the intensity.
speeds = by_rounds["flops_per_second"]
assert 2 * speeds[0.25] < speeds.max() and speeds[128] < 512 / 2 * speeds[0.25]

before, after = products.roofline().itertuples()
assert (after.flops, after.intensity) == (before.flops, 8 * before.intensity)
assert after.flops_per_second > before.flops_per_second
for kernel, tile in ((plain, 1), (tiled, 8)):
    assert np.allclose(product(kernel, tile).get(), on_host[0] @ on_host[1], rtol=1e-3)
assert all("<img" in one.roofline()._repr_html_() for one in (strides, churning, products))

# Every stride adds 1 to every float, once.
values.fill(0)
for stride in kernels:
    add_one(stride)
assert (values.get() == len(kernels)).all()


def filled(row, column):
    return BRIGHTEN.replace("...", row, 1).replace("...", column, 1)


right, swapped = (
    filled("get_global_id(0)", "get_global_id(1)"),
    filled("get_global_id(1)", "get_global_id(0)"),
)
hinted("Fill both gaps", "memory", BRIGHTEN, work_items)
hinted("should return two numbers", "memory", right, work_items)
hinted("one work item for each pixel", "memory", right, lambda height, width: (height, height))
hinted("missed, or brightened twice", "memory", right, lambda height, width: (width, height))
hinted("missed, or brightened twice", "memory", swapped, lambda height, width: (height, width))
hinted("24 floats apart", "memory", swapped, lambda height, width: (width, height))
flat = filled("get_global_id(1) % height", "get_global_id(1) / height")
hinted("no neighbours", "memory", flat, lambda height, width: (1, height * width))
assert lessons.check("memory", flat.replace("(1)", "(0)"), lambda height, width: (height * width,))

hinted("each is a flop", "intensity", lambda n: (n * n, 0))
hinted("flops are off", "intensity", lambda n: (2 * n**3, 0))
hinted("counts floats", "intensity", lambda n: (2 * n * n, n * n + 2 * n))
hinted("Too many bytes", "intensity", lambda n: (2 * n * n, 8 * n * n + 4 * n))
hinted("all three arrays", "intensity", lambda n: (2 * n * n, 4 * n * n))
