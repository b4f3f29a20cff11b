"""Trees like the ones that the amdgpu driver makes in sysfs."""

from pathlib import Path


def write_cards(root, *addresses):
    """A card at each PCI address. Set `cards.SYSFS` to what this returns."""
    for address in addresses:
        folder = Path(root, "bus/pci/drivers/amdgpu", address)
        folder.mkdir(parents=True)
        (folder / "product_name").write_text("AMD Instinct MI210\n")
    return Path(root)
