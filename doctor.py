"""Say what this machine's GPUs, its driver and its torch can do together, and how to fix what they cannot.

python doctor.py
python doctor.py --bench
"""

import sys
from collections.abc import Sequence
from typing import Any

from utils.core.extras import require
from utils.core.logs import log
from utils.settings.cli import run_command
from utils.settings.parser import Parser


def run(*, bench: bool = False) -> dict[str, Any]:
    """Returns what --json prints. Finding problems is not a failure."""
    require("doctor.py", "torch")
    import torch

    from utils.devices.machine_report import describe_cpu, machine_report, report_text
    from utils.devices.probe import probe_machine, visible_gpu_count
    from utils.devices.runtimes import probe_runtimes

    machine = probe_machine(tested_ids=range(visible_gpu_count()))
    report = machine_report(machine, describe_cpu(), probe_runtimes(machine))
    if bench:
        from utils.training.bench import bench_device

        usable = [torch.device(device["device"]) for device in report["devices"] if device["usable"]]
        report["bench"] = [bench_device(device) for device in usable]
    log(report_text(report))
    return report


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(None, __doc__)
    parser.add_argument("--bench", action="store_true", help="also time copies to each device, and a training step")
    return run_command(parser, run, argv)


if __name__ == "__main__":
    sys.exit(main())
