"""The doctor's findings: as data, and as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from utils.devices.architectures import architecture, fast_precisions
from utils.devices.diagnosis import diagnose
from utils.devices.machine import Machine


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


def report_text(report: Mapping[str, Any]) -> str:
    torch, driver, shared = report["torch"], report["driver"], report["shared_memory_mb"]
    sections = {
        f"torch {torch['version']}": [
            ("built for", " ".join(torch["arch_list"]) or "no NVIDIA or AMD GPU"),
            *([("ROCm", torch["rocm"])] if torch["rocm"] else []),
            *([("/dev/shm", f"{shared:,.0f} MB")] if shared is not None else []),
        ],
        "Devices": [(each["device"], _device_text(each)) for each in report["devices"]],
        "The three CUDA versions": [
            (
                "torch's own",
                f"{torch['cuda'] or 'none'}: the one that matters. It comes inside the wheel, and is what runs.",
            ),
            (
                "driver",
                f"{driver['cuda'] or 'none'}{f' (driver {version})' if (version := driver['version']) else ''}: "
                "the newest that the driver can run. Its first number must not be below torch's.",
            ),
            ("nvcc", f"{report['nvcc'] or 'none'}: only for compiling extensions. Lookonce does not need it."),
        ],
        "Inference runtimes": [
            (name, f"{each['version'] or '-'}: {'uses a GPU' if each['gpu'] else 'no GPU'} ({each['note']})")
            for name, each in report["backends"].items()
        ],
        **{f"Timings of {each['device']}": _bench_rows(each) for each in report.get("bench", [])},
    }
    blocks = ["\n".join([title, *(f"  {key:13}{text}" for key, text in rows)]) for title, rows in sections.items()]
    blocks += [
        f"{'Problem' if each['blocking'] else 'Note'}: {each['cause']}\n  Fix: {each['fix']}"
        for each in report["problems"]
    ]
    return "\n\n".join(blocks if report["problems"] else [*blocks, "No problems found."])


def _device_text(device: Mapping[str, Any]) -> str:
    parts = [
        device["name"],
        device["memory_mb"] and f"{device['memory_mb']:,.0f} MB",
        device.get("capability") and f"capability {device['capability']}",
        device.get("architecture"),
        f"fast in {' '.join(device['precisions'])}",
        not device["usable"] and "NOT USABLE",
    ]
    return ", ".join(str(part) for part in parts if part)


def _bench_rows(bench: Mapping[str, Any]) -> Sequence[tuple[str, str]]:
    copies = [(name, f"{speed:.1f} GB/s from the host") for name, speed in bench["copy_gb_per_s"].items() if speed]
    step = f"ms for a training step of model n on {bench['batch_size']} images of {bench['imgsz']} px"
    return copies + [(name, f"{ms:.1f} {step}" if ms else "not native here") for name, ms in bench["step_ms"].items()]
