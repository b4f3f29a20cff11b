"""Which card is which, and `gpuprof check` on them."""

import gpuprof_nb as gp
from gpuprof_nb._backends.amd import cards, inventory
from tests.backends.amd.sysfs import write_cards
from tests.backends.nvidia.test_check import check, starting


def test_hip_devices_are_matched_to_cards_by_address(tmp_path, monkeypatch):
    monkeypatch.setattr(cards, "SYSFS", write_cards(tmp_path, "0000:03:00.0", "0000:c3:00.0"))
    addresses = ["0000:C3:00.0", "0000:c3:00.1", "0000:c3:00.0", "0000:03:00.0", "0000:99:00.0"]
    labels = [inventory.identify(ordinal, addresses, "GPU")[0] for ordinal in range(5)]
    assert labels == ["amd:1", "amd:1.1", "amd:1.2", "amd:0", "hip:4"]
    assert gp.devices().query("backend == 'amd'")["device"].tolist() == ["amd:0", "amd:1"]


def test_with_no_card_the_back_end_gives_its_reason_unless_rocm_has_another_way(tmp_path, monkeypatch):
    monkeypatch.setattr(cards, "SYSFS", tmp_path)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.setattr(inventory, "_WSL_GPU", tmp_path / "dxg")
    with gp.Session(backends="amd") as session:
        pass
    assert session.profile.notes == ["No AMD GPU was found: the amdgpu driver has no card."]
    (tmp_path / "dxg").touch()
    assert inventory.absence() is None


def test_check_compares_each_card_with_hips_own_events(hip_machine):
    _, lines = check("--backends", "amd", env=hip_machine(devices=2))
    assert len(starting(lines, "amd · amd:")) == 2
    for comparison in ("kernels 20,", "bytes copied 16,777,216", "records lost"):
        assert len(starting(lines, f"pass {comparison}")) == 2
    assert len([line for line in lines if " kernel time " in line]) == 2


def test_check_fails_and_says_why_a_card_gets_no_work(hip_machine):
    status, lines = check("--backends", "amd", env=hip_machine(devices=0))
    assert (status, starting(lines, "FAIL")) == (
        1,
        ["FAIL No work could be traced: hipGetDeviceCount gave HIP error 100."],
    )
