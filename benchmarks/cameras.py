"""Cameras on loopback: are they counted as their files are, and does a long run keep its events and its memory?

  python -m benchmarks.cameras count --weights demo.onnx
  python -m benchmarks.cameras count --weights yolox_nano.onnx --footage TUD-Stadtmitte/img1 --classes person
  python -m benchmarks.cameras endure --weights demo.onnx --cameras 3 --minutes 60

Linux only. With no --footage, the clips show shapes, which an export of data/demo.safetensors finds.
`endure` runs serve.py while cameras drop out. It kills it once, tearing a row, and stops it once.
"""

import argparse
import csv
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.request import urlopen

from benchmarks.camera_clips import CYCLE, MOVING, REGIONS, clip_frames, footage, shapes
from benchmarks.stream_server import RATE, ClipCamera, write_clip
from utils.core.files import ROOT

KINDS = {"in": "in", "out": "out", "entries": "enter"}  # a total's name, and its events'
LEAD = 3 * RATE  # still frames at a clip's start and end
KILL_AT, STOP_AT = 1 / 6, 1 / 4  # of the time, so that the last process runs for most of it
POLL_SECONDS = 5


def clips_for(options: argparse.Namespace, folder: Path) -> list[Path]:
    """Those that the folder holds already are kept."""
    clips = []
    for seed in range(options.cameras):
        clips.append(folder / f"camera{seed}.ts")
        if not clips[-1].exists():
            scene = footage(options.footage, seed) if options.footage else shapes(seed)
            first_moving = LEAD if options.together else random.Random(seed).randint(LEAD, CYCLE - MOVING - LEAD)
            write_clip(clips[-1], clip_frames(scene, options.cycles, first_moving))
    return clips


def command(name: str, addresses: Sequence[object], options: argparse.Namespace, folder: Path) -> list[str]:
    sources = {f"camera{number}": {"source": str(address), **REGIONS} for number, address in enumerate(addresses)}
    settings = {"weights": options.weights, "classes": options.classes, "project": str(folder), "sources": sources}
    (folder / "settings.yaml").write_text(json.dumps({"detect": settings}))
    return [sys.executable, str(ROOT / f"{name}.py"), "--hyp", str(folder / "settings.yaml"), "--json"]


def flat(result: dict[str, Any]) -> Counter[tuple[str, ...]]:
    """By source, region and kind of event."""
    regions = [(source, *item) for source, counts in result["counts_by_source"].items() for item in counts.items()]
    return +Counter({(*place, kind): figures.get(key, 0) for *place, figures in regions for key, kind in KINDS.items()})


def count(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    clips, of_files = clips_for(options, folder), folder / "files.json"
    if not of_files.exists():
        of_files.write_bytes(subprocess.check_output([*command("detect", clips, options, folder), "--nosave"]))
    cameras = [ClipCamera(clip, loops=False) for clip in clips]
    seconds = options.cycles * CYCLE / RATE
    line = [*command("detect", [camera.url for camera in cameras], options, folder), "--time", f"{seconds + 1}s"]
    before = os.times()
    live = json.loads(subprocess.check_output(line))
    after = os.times()
    expected, found = flat(json.loads(of_files.read_text())), flat(live)
    figures = {}
    for title, kinds in (("crossings", ("in", "out")), ("entries", ("enter",))):
        for name, counts in (("files", expected), ("streams", found)):
            figures[f"{title}_in_{name}"] = sum(number for key, number in counts.items() if key[2] in kinds)
    return figures | {
        "differences_one_by_one": ((expected - found) + (found - expected)).total(),
        **{key: live[key] for key in ("images", "skipped", "dropped")},
        "cores_used": round((sum(after[2:4]) - sum(before[2:4])) / seconds, 2),
        "cores_used_by_the_senders": round((sum(after[:2]) - sum(before[:2])) / seconds, 3),
    }


def started(line: Sequence[str], log: Path) -> tuple["subprocess.Popen[bytes]", str]:
    with log.open("w") as file:
        process = subprocess.Popen(line, stdout=subprocess.PIPE, stderr=file)
    while not (url := re.search(r"http://[\d.]+:\d+(?=\. Open)", log.read_text())):
        assert process.poll() is None, log.read_text()
        time.sleep(0.2)
    return process, url[0]


def megabytes_of(process: "subprocess.Popen[bytes]") -> float:
    return round(int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * resource.getpagesize() / 1e6, 1)


def endure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    cameras = [ClipCamera(clip) for clip in clips_for(options, folder)]
    name, rng, seconds = f"endure{time.time_ns()}", random.Random(0), 60 * options.minutes
    line = command("serve", [camera.url for camera in cameras], options, folder)
    line += ["--port", "0", "--name", name, "--exist-ok"]
    events_file, restarts = folder / name / "events.csv", [(KILL_AT, signal.SIGKILL), (STOP_AT, signal.SIGTERM)]
    cameras[0].stop()  # it is down at the start
    back_at, drops, written, memory = {cameras[0]: 20.0}, 1, b"", []
    began, (process, url) = time.monotonic(), started(line, folder / f"{name}-0.log")
    try:
        while (now := time.monotonic() - began) < seconds:
            time.sleep(POLL_SECONDS)
            for camera in cameras:
                if camera in back_at and now >= back_at[camera]:
                    camera.start()
                    del back_at[camera]
                elif camera not in back_at and rng.random() < POLL_SECONDS / 240:
                    camera.stop()
                    back_at[camera], drops = now + rng.uniform(0, 40), drops + 1
            for source, state in json.load(urlopen(f"{url}/counts"))["sources"].items():
                if state["frames"]:
                    urlopen(f"{url}/frame?source={source}").read()
            memory.append(megabytes_of(process))
            if restarts and now > restarts[0][0] * seconds:
                process.send_signal(number := restarts.pop(0)[1])
                process.communicate()
                if number == signal.SIGKILL:
                    with events_file.open("ab") as file:
                        file.write(b"camera0,12,1.2,middle,i")
                memory.clear()
                process, url = started(line, folder / f"{name}-{number.name}.log")
            content = events_file.read_bytes()
            assert content.startswith(written), "a written event was lost or changed"
            written = content[: content.rfind(b"\n") + 1]
    finally:
        process.terminate()
    totals = flat(json.loads(process.communicate()[0]))
    assert events_file.read_bytes().startswith(written)
    return checked_tables(folder / name, totals) | {
        "camera_drops": drops,
        "megabytes_through_the_last_process": [memory[index * (len(memory) - 1) // 9] for index in range(1, 10)],
        "cores_used": round(sum(os.times()[2:4]) / seconds, 3),
    }


def checked_tables(folder: Path, totals: Counter[tuple[str, ...]]) -> dict[str, Any]:
    events, minutes = (
        list(csv.DictReader((folder / name).read_text().splitlines())) for name in ("events.csv", "minutes.csv")
    )
    in_events = Counter((row["source"], row["name"], row["event"]) for row in events if row["event"] != "leave")
    in_minutes: Counter[tuple[str, ...]] = Counter()
    for row in minutes:
        in_minutes += Counter({(row["source"], row["name"], kind): int(row[key]) for key, kind in KINDS.items()})

    def repeats(rows: Sequence[dict[str, str]], *keys: str) -> int:
        return len(rows) - len({tuple(row[key] for key in keys) for row in rows})

    return {
        "events": len(events),
        "repeated_events": repeats(events, "source", "name", "event", "track"),  # in the clips, nothing turns back
        "repeated_minutes": repeats(minutes, "minute", "source", "name"),
        "totals_equal_events_and_minutes": totals == in_events == in_minutes,
        "entries_of_the_parked_objects": sum(number for key, number in totals.items() if key[1] == "bay"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["count", "endure"])
    parser.add_argument("--weights", required=True)
    parser.add_argument("--classes", nargs="+", default=[])
    parser.add_argument("--footage", type=Path, help="a folder with the frames of a video, at 25 a second")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--cycles", type=int, default=3, help="of 25 s, in each clip")
    parser.add_argument("--together", action="store_true", help="things move in all cameras at the same time")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--folder", type=Path, help="keeps the clips and their counts for another run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.folder or Path(temporary)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        print(json.dumps((count if options.what == "count" else endure)(options, folder), indent=2))


if __name__ == "__main__":
    main()
