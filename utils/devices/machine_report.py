"""The doctor's findings: as data, and as text."""

import platform
from collections.abc import Mapping
from typing import Any

import torch

from utils.devices.cpu import total_memory, usable_cores
from utils.devices.diagnosis import diagnose
from utils.devices.machine import Machine, architecture, fast_precisions
from utils.devices.precision import device_precisions

Rows = list[tuple[str, str]]  # a label and its text


def machine_report(machine: Machine, cpu: Mapping[str, Any], backends: Mapping[str, Any]) -> dict[str, Any]:
    problems = diagnose(machine)
    devices: list[Mapping[str, Any]] = []
    # Where torch sees no GPU, the driver's cards are still worth showing.
    for index, gpu in enumerate(machine.gpus or machine.driver_gpus):
        capability = None if machine.torch_hip else gpu.capability
        blocked = any(problem.blocking and problem.gpu in (None, index) for problem in problems)
        devices.append(
            {
                "device": f"cuda:{index}",
                "name": gpu.name,
                "memory_mb": gpu.memory_mb,
                "capability": capability and f"{capability[0]}.{capability[1]}",
                "architecture": architecture(capability) if capability else "AMD" if machine.torch_hip else None,
                "precisions": fast_precisions(capability, gpu.name) if capability else ["fp16", "fp32"],
                "usable": bool(machine.gpus) and not blocked,
            }
        )
    if machine.mps:
        devices.append(
            {"device": "mps", "name": "Apple GPU", "memory_mb": None, "precisions": ["fp32"], "usable": True}
        )
    return {
        "torch": {
            "version": machine.torch_version,
            "cuda": machine.torch_cuda,
            "rocm": machine.torch_hip,
            "arch_list": list(machine.arch_list),
        },
        "driver": {"version": machine.driver, "cuda": machine.driver_cuda},
        "nvcc": machine.nvcc,
        "cuda_visible_devices": machine.cuda_visible_devices,
        "shared_memory_mb": machine.shared_memory_mb,
        "devices": [*devices, cpu],
        "backends": backends,
        "problems": [problem._asdict() for problem in problems],
    }


def describe_cpu() -> dict[str, Any]:
    return {
        "device": "cpu",
        "name": f"{usable_cores()} cores of {platform.machine()}",
        "memory_mb": total_memory() / 2**20,
        "precisions": device_precisions(torch.device("cpu")),
        "usable": True,
    }


def report_text(report: Mapping[str, Any]) -> str:
    sections = {
        f"torch {report['torch']['version']}": _torch_rows(report),
        "Devices": [(device["device"], _device_text(device)) for device in report["devices"]],
        "The three CUDA versions": _cuda_rows(report),
        "Inference runtimes": [(name, _runtime_text(runtime)) for name, runtime in report["backends"].items()],
    }
    for bench in report.get("bench", []):
        sections[f"Timings of {bench['device']}"] = _bench_rows(bench)
    blocks = ["\n".join([title, *(f"  {key:13}{text}" for key, text in rows)]) for title, rows in sections.items()]
    for problem in report["problems"]:
        heading = "Problem" if problem["blocking"] else "Note"
        blocks.append(f"{heading}: {problem['cause']}\n  Fix: {problem['fix']}")
    if not report["problems"]:
        blocks.append("No problems found.")
    return "\n\n".join(blocks)


def _torch_rows(report: Mapping[str, Any]) -> Rows:
    rows = [("built for", " ".join(report["torch"]["arch_list"]) or "no NVIDIA or AMD GPU")]
    if report["torch"]["rocm"]:
        rows.append(("ROCm", report["torch"]["rocm"]))
    if report["shared_memory_mb"] is not None:
        rows.append(("/dev/shm", f"{report['shared_memory_mb']:,.0f} MB"))
    return rows


def _cuda_rows(report: Mapping[str, Any]) -> Rows:
    in_torch = report["torch"]["cuda"] or "none"
    of_driver = report["driver"]["cuda"] or "none"
    if report["driver"]["version"]:
        of_driver += f" (driver {report['driver']['version']})"
    return [
        ("torch's own", f"{in_torch}: the one that matters. It comes inside the wheel, and is what runs."),
        ("driver", f"{of_driver}: the newest that the driver can run. Its first number must not be below torch's."),
        ("nvcc", f"{report['nvcc'] or 'none'}: only for compiling extensions. Lookonce does not need it."),
    ]


def _runtime_text(runtime: Mapping[str, Any]) -> str:
    gpu = "uses a GPU" if runtime["gpu"] else "no GPU"
    return f"{runtime['version'] or '-'}: {gpu} ({runtime['note']})"


def _device_text(device: Mapping[str, Any]) -> str:
    parts = [device["name"]]
    if device["memory_mb"]:
        parts.append(f"{device['memory_mb']:,.0f} MB")
    if device.get("capability"):
        parts.append(f"capability {device['capability']}")
    if device.get("architecture"):
        parts.append(device["architecture"])
    parts.append(f"fast in {' '.join(device['precisions'])}")
    if not device["usable"]:
        parts.append("NOT USABLE")
    return ", ".join(parts)


def _bench_rows(bench: Mapping[str, Any]) -> Rows:
    copies = [(name, f"{speed:.1f} GB/s from the host") for name, speed in bench["copy_gb_per_s"].items() if speed]
    step = f"ms for a training step of model n on {bench['batch_size']} images of {bench['imgsz']} px"
    return copies + [(name, f"{ms:.1f} {step}" if ms else "not native here") for name, ms in bench["step_ms"].items()]
