"""The cards that the amdgpu driver has, from sysfs. Nothing here needs ROCm or wakes a card."""

import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

SYSFS = Path("/sys")
# libdrm's table, from which HIP takes its names too. AMD's own packages have the newer copy.
NAME_TABLES = (Path("/opt/amdgpu/share/libdrm/amdgpu.ids"), Path("/usr/share/libdrm/amdgpu.ids"))

_ADDRESS = re.compile(r"([0-9a-f]{4,}):([0-9a-f]{2}):([0-9a-f]{2})\.([0-7])")


class Card(NamedTuple):
    label: str
    name: str
    pci: str
    folder: str  # the device's, in sysfs


def text_of(path: Path) -> str:
    """Empty where the file cannot be read."""
    with suppress(OSError):
        return path.read_text("ascii", "replace").strip()
    return ""


@cache
def _names(table: Path) -> dict[tuple[str, str], str]:
    rows = (line.split(",\t") for line in text_of(table).splitlines())
    return {(row[0].lower(), row[1].lower()): row[2] for row in rows if len(row) == 3}


def _name(folder: Path) -> str:
    # `revision` and `device` are the kernel's copies, and `product_name` is read once by the driver.
    device, revision = (text_of(folder / file).removeprefix("0x") for file in ("device", "revision"))
    for table in NAME_TABLES:
        if name := _names(table).get((device, revision)):
            return name
    return text_of(folder / "product_name") or f"AMD GPU {device}".strip()


def all_cards() -> list[Card]:
    driver = SYSFS / "bus/pci/drivers/amdgpu"
    try:
        found = [match for entry in os.listdir(driver) if (match := _ADDRESS.fullmatch(entry))]  # noqa: PTH208
    except OSError:
        return []
    found.sort(key=lambda match: [int(part, 16) for part in match.groups()])
    return [
        Card(f"amd:{number}", _name(driver / match[0]), match[0], str(driver / match[0]))
        for number, match in enumerate(found)
    ]


def card_at(pci: str) -> Card | None:
    """ROCm gives a card's compute partitions its address, with their number in place of the function."""
    by_address = {card.pci: card for card in all_cards()}
    pci = pci.lower()
    return by_address.get(pci) or by_address.get(f"{pci.partition('.')[0]}.0")
