"""Choosing devices, and sharing out cores and memory."""

import os

import pytest
import torch

from oml_runner.core import torch_settings
from oml_runner.core.errors import InputError
from oml_runner.nn import devices, gpus
from oml_runner.run import cgroups, hardware
from support.images import write_files

GIB = 1024**3
CGROUPS = {
    "version 2, limited by a parent": (
        "0::/job/step\n",
        {
            "job/cpu.max": "250000 100000",
            "job/memory.max": 5 * GIB,
            "job/step/cpu.max": "max 100000",
            "job/step/memory.max": "max",
        },
        (3, 2),
    ),
    "version 1": (
        "5:memory:/job\n4:cpu,cpuacct:/job\n1:name=systemd:/\n",
        {
            "cpu/job/cpu.cfs_quota_us": 400000,
            "cpu/job/cpu.cfs_period_us": 100000,
            "memory/job/memory.limit_in_bytes": 64 * GIB,
        },
        (4, 4),
    ),
    "a container that sees only its own group": (
        "4:cpu,memory:/docker/abc\n",
        {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1, "memory/memory.max": GIB},
        (16, 1),
    ),
    "no limits": ("0::/\n", {}, (16, 16)),
}


@pytest.fixture(autouse=True)
def _large_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": GIB, "SC_PHYS_PAGES": 128}.get)
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")


@pytest.mark.parametrize(("membership", "files", "expected"), CGROUPS.values(), ids=CGROUPS)
def test_the_pool_fits_the_cgroup(membership, files, expected, tmp_path):
    write_files(tmp_path, {name: f"{value}\n".encode() for name, value in files.items()})
    (tmp_path / "membership").write_text(membership)
    assert (hardware.usable_cores(), len(hardware.share_out("cpu", None, 100))) == expected


@pytest.fixture
def install(monkeypatch):
    """Puts in cards, by name and compute capability, under a build for 7.5 to 12.0."""

    def install(**cards):
        names, ones = list(cards), torch.ones

        def name(device):
            return names[torch.device(device).index]

        def allocate(*shape, device):
            if not (7, 5) <= cards[name(device)] <= (12, 0):
                raise RuntimeError("CUDA error: no kernel image is available\nand more")
            return ones(*shape)

        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch, "ones", allocate)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_name", name)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda d: cards[name(d)])
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_120"])
        monkeypatch.setattr(hardware, "may_have_gpu", lambda: True)
        monkeypatch.setattr(hardware, "find_gpus", gpus.survey)

    return install


def test_a_card_that_fails_is_named_and_passed_over(install, capsys):
    install(V100=(7, 0), H100=(9, 0))
    assert [slot.device for slot in hardware.share_out("auto", None, 9)] == ["cuda:1"]
    said = capsys.readouterr().err
    for part in ("cuda:0 (V100, compute 7.0)", torch.__version__, "CUDA 13.0", "too old", "12.6"):
        assert part in said


def test_without_a_usable_card_auto_takes_the_cpu_and_cuda_is_refused(install, capsys):
    install(Future=(13, 0))
    assert {slot.device for slot in hardware.share_out("auto", None, 9)} == {"cpu"}
    assert "Going on with the CPU" in capsys.readouterr().err
    assert devices.prepare("auto").type == "cpu"
    with pytest.raises(InputError, match=r"Future.*no kernel image.*too new"):
        hardware.share_out("cuda", None, 9)
    with pytest.raises(InputError, match="finds only cuda:0"):
        hardware.share_out("cuda:1", None, 9)


def test_the_survey_runs_in_its_own_process():
    assert hardware.find_gpus() == gpus.survey()


def test_workers_on_one_card_share_its_memory(install):
    install(First=(9, 0), Second=(8, 0))
    slots = hardware.share_out("cuda", 3, 9)
    shares = [(slot.device, slot.memory_share) for slot in slots]
    assert shares == [("cuda:0", 0.5), ("cuda:1", 1.0), ("cuda:0", 0.5)]


def test_a_worker_keeps_to_its_share_however_much_is_free(monkeypatch):
    fractions = []
    monkeypatch.setattr(devices, "_process", devices._Process())
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda *_: (70 * GIB, 80 * GIB))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 6 * GIB)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", fractions.append)
    with torch_settings.restored():
        assert devices.free_memory(devices.prepare("cuda")) == 70 * GIB
        assert devices.free_memory(devices.prepare("cuda", memory_share=0.25)) == 13 * GIB
    assert fractions == [19 / 80]
