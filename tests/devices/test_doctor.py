"""The machines below are written from the cards' and builds' published figures, not recorded from real ones."""

import json
import os
from dataclasses import replace

import pytest
import torch
from helpers import command, write

from utils.devices.diagnosis import diagnose, why_no_gpu
from utils.devices.machine import Gpu, Machine, runs_on
from utils.devices.machine_report import machine_report, report_text
from utils.devices.probe import probe_machine


def build(version, cuda, codes):
    return Machine(version, cuda, arch_list=tuple(code if "_" in code else f"sm_{code}" for code in codes.split()))


CPU_BUILD = Machine("2.14.1+cpu")
CU130 = build("2.14.1+cu130", "13.0", "75 80 86 90 100 120")
CU126 = build("2.14.1+cu126", "12.6", "50 60 70 75 80 86 90")
CU102 = build("1.7.1", "10.2", "37 50 60 70 75")
CU130_ARM = replace(build("2.14.1+cu130", "13.0", "80 90 100 110 120"), processor="aarch64")
ROCM = Machine("2.14.1+rocm7.0", torch_hip="7.0", arch_list=("gfx90a", "gfx1030", "gfx1100"))
NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"
CU130_FIX = '"torch==2.14.*" torchvision --index-url https://download.pytorch.org/whl/cu130'
CU126_FIX = '"torch==2.14.*" torchvision --index-url https://download.pytorch.org/whl/cu126'


def card(name, major, minor, error=None):
    return Gpu(name, 8192, (major, minor), error)


def pc(torch_build, driver, *cards, seen=True, **facts):
    return replace(torch_build, gpus=cards if seen else (), driver_gpus=cards, driver=driver, **facts)


GTX1080, RTX3090, RTX5090 = card("GTX 1080", 6, 1), card("RTX 3090", 8, 6), card("RTX 5090", 12, 0)
ORIN = card("Orin", 8, 7)

# name: (machine, the kinds of problem, text of the first one's cause, text of its fix)
MACHINES = {
    "cpu only": (CPU_BUILD, [], "", ""),
    "cpu only, cuda wheel": (CU130, [], "", ""),
    "gtx 1080": (pc(CU126, "535.1", GTX1080), [], "", ""),
    "gtx 1080, default wheel": (pc(CU130, "580.65", GTX1080), ["gpu-too-old"], "sm_61 (Pascal)", CU126_FIX),
    "gtx 1080, default wheel, old driver": (
        pc(CU130, "535.1", GTX1080, seen=False),
        ["driver-too-old"],
        "580",
        CU126_FIX,
    ),
    "v100, default wheel": (
        pc(CU130, "580.65", card("V100", 7, 0, NO_IMAGE)),
        ["gpu-too-old"],
        "starts at sm_75",
        CU126_FIX,
    ),
    "k80": (pc(CU126, "530.1", card("Tesla K80", 3, 7)), ["gpu-too-old"], "Kepler", "--device cpu"),
    "t4": (pc(CU130, "580.65", card("Tesla T4", 7, 5), nvcc="11.2"), [], "", ""),
    "rtx 3090, old build": (pc(CU102, "580.65", RTX3090), ["gpu-too-new"], "ends at sm_75", CU130_FIX),
    "rtx 3090, cpu wheel": (pc(CPU_BUILD, "560.94", RTX3090, seen=False), ["cpu-only-torch"], "CPU-only", CU126_FIX),
    "rtx 3090, ancient driver": (
        pc(CU126, "470.2", RTX3090, seen=False),
        ["driver-too-old"],
        "525",
        "nvidia-driver-580",
    ),
    "rtx 4090 runs sm_86": (pc(CU130, "580.65", card("RTX 4090", 8, 9)), [], "", ""),
    "a100 cannot run sm_86": (
        pc(build("x", "13.0", "75 86"), "580.1", card("A100", 8, 0)),
        ["gpu-not-in-build"],
        "sm_80",
        CU130_FIX,
    ),
    "h100, ptx only": (
        pc(build("x", "11.8", "80 compute_80"), "580.1", card("H100", 9, 0)),
        ["ptx-only"],
        "PTX",
        CU130_FIX,
    ),
    "8 x h100 in docker": (
        pc(CU130, "580.1", *[card("H100", 9, 0)] * 8, shared_memory_mb=64),
        ["small-shared-memory"],
        "64 MB",
        "--shm-size",
    ),
    "b300 runs sm_100": (pc(CU130, "580.65", card("B300", 10, 3)), [], "", ""),
    "rtx 5090": (pc(CU130, "580.65", RTX5090), [], "", ""),
    "rtx 5090, cu126": (pc(CU126, "580.65", RTX5090), ["gpu-too-new"], "sm_120 (Blackwell)", CU130_FIX),
    "rtx 5090, cu126, driver 570": (pc(CU126, "570.1", RTX5090), ["gpu-too-new"], "ends at sm_90", "nvidia-driver-580"),
    "rtx 5090, windows, driver 572": (
        pc(CU130, "572.16", RTX5090, seen=False, system="Windows"),
        ["driver-too-old"],
        "572.16",
        "nvidia.com/drivers",
    ),
    "gtx 1080 beside rtx 5090": (pc(CU126, "580.65", GTX1080, RTX5090), ["gpu-too-new"], "RTX 5090", "no one build"),
    "a card of the future": (pc(CU130, "600.1", card("Next", 14, 0)), ["gpu-too-new"], "unknown", "--upgrade torch"),
    "empty mask": (pc(CU130, "580.1", RTX3090, seen=False, cuda_visible_devices=""), ["gpus-hidden"], "empty", "unset"),
    "mask beyond the cards": (
        pc(CU130, "580.1", RTX3090, seen=False, cuda_visible_devices="1"),
        ["gpus-hidden"],
        "'1'",
        "unset",
    ),
    "mask by uuid": (pc(CU130, "580.1", RTX3090, cuda_visible_devices="GPU-1a2b"), [], "", ""),
    "two faults": (
        pc(CPU_BUILD, "580.1", RTX3090, seen=False, cuda_visible_devices="-1"),
        ["gpus-hidden", "cpu-only-torch"],
        "-1",
        "unset",
    ),
    "no driver": (replace(CU130, pci_nvidia=True), ["no-driver"], "not installed", "nvidia-driver-580"),
    "updated, not rebooted": (
        replace(CU130, driver_error="Driver/library version mismatch"),
        ["driver-mismatch"],
        "updated",
        "reboot",
    ),
    "after a suspend": (pc(CU130, "580.1", RTX3090, seen=False), ["cuda-does-not-start"], "suspend", "nvidia_uvm"),
    "full card": (pc(CU130, "580.1", card("L4", 8, 9, "CUDA error: out of memory")), ["gpu-busy"], "L4", "nvidia-smi"),
    "torchvision of another build": (
        pc(CU130, "580.1", RTX3090, torchvision_error="operator torchvision::nms does not exist"),
        ["torchvision-mismatch"],
        "torchvision::nms",
        CU130_FIX,
    ),
    "jetson orin": (replace(build("2.8.0", "12.6", "87"), gpus=(ORIN,), jetson=True), [], "", ""),
    "jetson orin, server wheel": (
        replace(CU130_ARM, torch_cuda="12.6", gpus=(ORIN,), jetson=True),
        ["gpu-not-in-build"],
        "sm_87",
        "JetPack",
    ),
    "jetson, cpu wheel": (replace(CPU_BUILD, jetson=True), ["jetson-build"], "Jetson", "JetPack"),
    "gb10": (pc(CU130_ARM, "580.9", card("GB10", 12, 1)), [], "", ""),
    "rocm": (replace(ROCM, gpus=(card("RX 7900 XTX", 11, 0),)), [], "", ""),
    "rocm, unlisted card": (
        replace(ROCM, gpus=(card("RX 6700", 10, 3, "HIP error"),)),
        ["kernel-failed"],
        "HIP",
        "HSA_OVERRIDE",
    ),
    "apple": (Machine("2.14.1", mps=True, system="Darwin", processor="arm64"), [], "", ""),
    "apple, intel python": (Machine("2.2.2", system="Darwin", rosetta=True), ["rosetta"], "Rosetta", "arch -arm64"),
}


@pytest.mark.parametrize("name", MACHINES)
def test_diagnosis(name):
    machine, kinds, cause, fix = MACHINES[name]
    problems = diagnose(machine)
    assert [problem.kind for problem in problems] == kinds
    cpu = {"device": "cpu", "name": "2 cores", "memory_mb": 1024, "precisions": ["fp32"], "usable": True}
    text = report_text(json.loads(json.dumps(machine_report(machine, cpu, {}))))
    if problems:
        assert cause in problems[0].cause
        assert fix in problems[0].fix
    assert (problems[0].fix if problems else "No problems found") in text


@pytest.mark.parametrize(
    ("gpu", "architecture", "precisions"),
    [
        (GTX1080, "Pascal", ["fp32"]),
        (card("GeForce GTX 1660", 7, 5), "Turing", ["fp32"]),
        (card("Tesla T4", 7, 5), "Turing", ["fp16", "fp32"]),
        (card("RTX 4090", 8, 9), "Ada", ["bf16", "fp16", "fp32"]),
    ],
)
def test_each_card_is_described(gpu, architecture, precisions):
    entry = machine_report(pc(CU130, "580.1", gpu), {}, {})["devices"][0]
    assert (entry["architecture"], entry["precisions"], entry["usable"]) == (architecture, precisions, gpu != GTX1080)


@pytest.mark.parametrize(
    ("entry", "capability", "cuda", "runs"),
    [
        ("sm_90a", (9, 0), (13, 0), True),
        ("compute_90a", (10, 0), (13, 0), False),
        ("compute_100f", (10, 3), (13, 0), True),
        ("compute_100f", (12, 0), (13, 0), False),
        ("sm_80", (8, 7), (13, 0), False),
        ("sm_80", (8, 7), (13, 2), True),
    ],
)
def test_which_code_runs_where(entry, capability, cuda, runs):
    assert runs_on(entry, capability, cuda) == runs


def test_a_mac_is_pointed_to_mps():
    assert "--device mps" in why_no_gpu(MACHINES["apple"][0])


@pytest.mark.skipif(os.name == "nt", reason="the stand-in is a shell script")
def test_the_drivers_answers_are_read(tmp_path, monkeypatch):
    script = """#!/bin/sh
case "$1" in
  *compute_cap*) echo "NVIDIA GeForce RTX 3090, 535.104.05, 24576, 8.6"; echo "NVIDIA GB10, 535.104.05, [N/A], 12.1";;
  *) echo "| NVIDIA-SMI 535.104.05   Driver Version: 535.104.05   CUDA Version: 12.2  |";;
esac"""
    write(tmp_path / "nvidia-smi", script).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    machine = probe_machine()
    assert (machine.driver, machine.driver_cuda, machine.nvcc) == ("535.104.05", "12.2", None)
    assert machine.driver_gpus == (Gpu("NVIDIA GeForce RTX 3090", 24576, (8, 6)), Gpu("NVIDIA GB10", None, (12, 1)))


def test_the_command_on_this_machine(tmp_path):
    done = command("doctor", "--json", "--bench", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    report = json.loads(done.stdout)
    assert report["torch"]["version"] == torch.__version__
    assert report["devices"][-1]["device"] == "cpu"
    assert report["backends"]["opencv"]["version"]
    assert report["problems"][0]["kind"] == "gpus-hidden"
    assert report["bench"][-1]["step_ms"]["fp32"] > 0
    assert "the one that matters" in done.stderr
