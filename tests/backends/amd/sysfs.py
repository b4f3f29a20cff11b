"""Trees like the ones that the amdgpu driver makes in sysfs, from the kernel's documentation and source."""

from pathlib import Path

# Each reading differs from every other, so that a wrong file or unit shows.
_EVERY_CARD = {
    "revision": "0xc8",
    "power/runtime_status": "active",
    "power_dpm_force_performance_level": "auto",
    "gpu_busy_percent": 42,
    "mem_info_vram_total": 2**36,
    "mem_info_vram_used": 5 * 2**30,
    "mem_info_gtt_used": 3 * 2**20,
    "hwmon/hwmon4/freq1_input": 1_700_000_000,
}
_OWN_MEMORY = {"mem_busy_percent": 17, "hwmon/hwmon4/freq2_input": 900_000_000}
_EDGE = {"hwmon/hwmon4/temp1_input": 51_500}
_JUNCTION_AND_MEMORY = {"hwmon/hwmon4/temp2_input": 63_000, "hwmon/hwmon4/temp3_input": 70_000}
_AVERAGE, _INSTANT = {"hwmon/hwmon4/power1_average": 120_500_000}, {"hwmon/hwmon4/power1_input": 131_250_000}
_VEGA_ON = _EVERY_CARD | _OWN_MEMORY | _EDGE | _JUNCTION_AND_MEMORY | _AVERAGE
_MI300 = _EVERY_CARD | _OWN_MEMORY | _JUNCTION_AND_MEMORY | _INSTANT

GENERATIONS = {
    "polaris": _EVERY_CARD | _OWN_MEMORY | _EDGE | _INSTANT | {"device": "0x67df"},
    "navi31": _VEGA_ON | {"device": "0x744c"},
    "mi210": _VEGA_ON | {"device": "0x740f", "product_name": "AMD Instinct MI210"},
    "mi300x": _MI300 | {"device": "0x74a1", "current_compute_partition": "SPX"},
    "mi300a": _MI300 | {"device": "0x74a0", "mem_info_vram_total": 0, "mem_info_vram_used": 0},
    "phoenix": _EVERY_CARD
    | _EDGE
    | _AVERAGE
    | _INSTANT
    | {"device": "0x15bf", "hwmon/hwmon4/in1_input": 760},
    # A virtual machine's share of a card has no sensors.
    "virtual": {"device": "0x74b5", "mem_info_vram_used": 5 * 2**30, "mem_info_gtt_used": 3 * 2**20},
}


def put(path, value):
    """In one step, as a reader of sysfs never sees half a value."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f"{path.name}.new")
    fresh.write_text(f"{value}\n")
    fresh.replace(path)


def write_card(root, address, generation="mi210", **files):
    """Returns the card's folder."""
    folder = Path(root, "devices/pci0000:00", address)
    for name, value in (GENERATIONS[generation] | files).items():
        put(folder / name, value)
    driver = Path(root, "bus/pci/drivers/amdgpu")
    for name in ("bind", "unbind", "new_id"):
        put(driver / name, "")
    (driver / address).symlink_to(folder)
    return folder


def write_cards(root, *addresses):
    """A card at each PCI address. Set `cards.SYSFS` to what this returns."""
    for address in addresses:
        write_card(root, address)
    return Path(root)


def write_topology(root, *addresses):
    """ROCm's GPUs, in its order and after a CPU. GPU n has the render minor 128 + n and the id 0xABC0 + n."""
    nodes = Path(root, "class/kfd/kfd/topology/nodes")
    put(nodes / "0/properties", "cpu_cores_count 16\nsimd_count 0\nlocation_id 0\ndomain 0")
    for number, address in enumerate(addresses):
        domain, bus, slot, function = (int(part, 16) for part in address.replace(".", ":").split(":"))
        properties = {
            "cpu_cores_count": 0,
            "simd_count": 416,
            "location_id": bus << 8 | slot << 3 | function,
            "domain": domain,
            "drm_render_minor": 128 + number,
            "unique_id": 0xABC0 + number,
        }
        put(nodes / f"{number + 1}/properties", "\n".join(f"{name} {n}" for name, n in properties.items()))
