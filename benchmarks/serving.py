"""serve.py's rate under many clients, beside the same model in a loop, and what it does at ten times that rate.

  python -m benchmarks.serving --weights yolox_nano --images path/to/photos

Linux only. The clients run on the same cores as the server. Every answer is compared with detect.py's.
"""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from utils.core.files import ROOT, SAMPLES

MAX_IMAGES = 32
OVERLOAD = 10
ROUNDS = 3  # the loop and the server take turns, since a machine's speed drifts
LOOP = """
import sys, time, lookonce
from utils.devices.cpu import keep_freed_memory
keep_freed_memory()
detector, files = lookonce.load(sys.argv[1], device="cpu"), sys.argv[3:]
contents = [open(file, "rb").read() for file in files]
detector(contents[0])
began, count = time.perf_counter(), 0
while time.perf_counter() - began < float(sys.argv[2]):
    detector(contents[count % len(contents)])
    count += 1
print(count / (time.perf_counter() - began))
"""


class Reply(NamedTuple):
    status: int
    seconds: float
    body: bytes


async def post(port: int, content: bytes) -> Reply:
    began = time.perf_counter()
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(
        b"POST /predict HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % len(content)
    )
    writer.write(content)
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    return Reply(int(head.split()[1]), time.perf_counter() - began, body)


async def served_rate(port: int, cases: Sequence[tuple[bytes, Any]], clients: int, seconds: float) -> float:
    """Each client sends its next image when it has its answer."""
    began, count = time.perf_counter(), 0

    async def client(first: int) -> None:
        nonlocal count
        for content, expected in islice(cycle(cases), first, None):
            if time.perf_counter() - began > seconds:
                return
            if json.loads((await post(port, content)).body).get("boxes") != expected:
                sys.exit("An answer differs from detect.py's.")
            count += 1

    await asyncio.gather(*map(client, range(clients)))
    return count / (time.perf_counter() - began)


async def overload(port: int, pid: int, contents: Sequence[bytes], rate: float, seconds: float) -> str:
    """Requests come at this rate, whether or not the earlier ones are answered."""
    began, requests, memory = time.perf_counter(), [], []
    count = round(rate * seconds)
    for number, content in enumerate(islice(cycle(contents), count), 1):
        await asyncio.sleep(began + number / rate - time.perf_counter())
        requests.append(asyncio.create_task(post(port, content)))
        if number in (count // 4, count):
            memory += re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    replies = await asyncio.gather(*requests)
    refusals = sorted(1000 * reply.seconds for reply in replies if reply.status == 503)
    answered = sum(1 for reply in replies if reply.status == 200)
    return (
        f"of {count:,} requests, {answered:,} were answered and {len(refusals):,} refused, in a median of "
        f"{statistics.median(refusals):.0f} ms and at most {refusals[-1]:.0f} ms. Memory: "
        f"{int(memory[0]) / 1e3:.0f} MB after a quarter of them, {int(memory[1]) / 1e3:.0f} MB at the end."
    )


def detected_cases(weights: str, images: Path) -> dict[Path, Any]:
    """Each file's boxes, by detect.py."""
    files = sorted(images.glob("*.jpg"))[:MAX_IMAGES]
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--weights", weights, "--device", "cpu", "--project", scratch, "--nosave", "--save-jsonl"]
        subprocess.run(
            [sys.executable, ROOT / "detect.py", *flags, "--source", *files], check=True, capture_output=True
        )
        lines = map(json.loads, Path(scratch, "exp", "predictions.jsonl").read_text().splitlines())
        return {Path(line["source"]).absolute(): line["boxes"] for line in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weights", required=True)
    parser.add_argument("--images", type=Path, default=SAMPLES, help="a folder of JPEG files")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=10, help="of each round")
    options = parser.parse_args()
    expected = detected_cases(options.weights, options.images)
    cases = [(file.read_bytes(), boxes) for file, boxes in expected.items()]

    command = [sys.executable, str(ROOT / "serve.py"), "--weights", options.weights, "--device", "cpu", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            port = next(int(found[1]) for line in server.stderr if (found := re.search(r"127\.0\.0\.1:(\d+)", line)))
            loop_rates, rates = [], []
            for _ in range(ROUNDS):
                loop = [sys.executable, "-c", LOOP, options.weights, str(options.seconds), *expected]
                loop_rates.append(float(subprocess.check_output(loop, cwd=ROOT, stderr=subprocess.DEVNULL)))
                rates.append(asyncio.run(served_rate(port, cases, options.clients, options.seconds)))
            loop_rate, rate = statistics.median(loop_rates), statistics.median(rates)
            print(f"In a loop {loop_rate:.1f} images a second, served {rate:.1f}: {rate / loop_rate:.0%}.", flush=True)
            contents = [content for content, _ in cases]
            result = asyncio.run(overload(port, server.pid, contents, OVERLOAD * rate, 2 * options.seconds))
            print(f"At {OVERLOAD} times that rate, {result}")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
