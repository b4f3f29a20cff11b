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
