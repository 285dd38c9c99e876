"""detect.py's crossings and entries at lines and zones placed at random, beside those of the true tracks.

  python -m benchmarks.counting path/to/mot/* --weights yolox_nano
  python -m benchmarks.counting --generated 4

A sequence is in MOTChallenge's layout, with gt/gt.txt. Without --weights, its det/det.txt is tracked.
The true tracks are counted in two ways. "Every step" of a true box's centre over a line, or into a zone, shares no code
with the counters, but labels jitter too. "Jitter once" gives the true tracks to our counters of lines and of zones.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

import detect
from benchmarks.crowds import write_sequence
from benchmarks.tracking import true_rows
from utils.core.geometry.boxes import Floats
from utils.core.images import read_header
from utils.core.logs import quiet
from utils.video.counting.counters import Moment, Seen
from utils.video.counting.lines import LineCounter
from utils.video.counting.zones import ZoneCounter
from utils.video.frame_folders import list_videos

REGIONS = 20  # lines, and as many zones, in a placement
PLACEMENTS = 5
GENERATED_SECONDS = 60
TRUTHS = ("every step", "jitter once")
MODES = {"looking ahead": True, "frame by frame": False}


class Placement(NamedTuple):
    """In pixels."""

    lines: list[Floats]
    zones: list[Floats]


def placed_at_random(seed: int, size: tuple[int, int]) -> Placement:
    """Lines of any direction, at least a third of the frame long, and zones of 3 to 6 corners around a point."""
    rng, lines, zones = np.random.default_rng(seed), [], []
    for _ in range(REGIONS):
        middle, angle = rng.uniform(0.15, 0.85, 2), rng.uniform(0, 2 * np.pi)
        half = rng.uniform(0.17, 0.5) * np.array([np.cos(angle), np.sin(angle)])
        lines.append(np.array([middle - half, middle + half]).clip(0, 1) * size)

        count = rng.integers(3, 7)
        angles = rng.uniform(0, 2 * np.pi) + (np.arange(count) + rng.uniform(0, 0.4, count)) * 2 * np.pi / count
        spokes = rng.uniform(0.15, 0.4, (count, 1)) * np.column_stack([np.cos(angles), np.sin(angles)])
        zones.append((rng.uniform(0.2, 0.8, 2) + spokes) * size)
    return Placement(lines, zones)


def true_paths(truth: Floats) -> Iterator[Floats]:
    """From MOTChallenge's rows, each track's (frames, 4): the frame, the centre's x and y, and the size."""
    for track_id in np.unique(truth[:, 1]):
        rows = truth[truth[:, 1] == track_id]
        rows = rows[rows[:, 0].argsort()]
        yield np.column_stack([rows[:, 0], rows[:, 2:4] - 1 + rows[:, 4:6] / 2, np.sqrt(rows[:, 4:6].prod(1))])


def true_counts(truth: Floats, placement: Placement) -> tuple[int, int]:
    """Crossings and entries, at every step. An object that is first seen inside has entered."""
    crossings = entries = 0
    for rows in true_paths(truth):
        path = rows[:, 1:3]
        for start, end in placement.lines:
            steps_over = np.diff(_is_right_of(start, end, path))
            between_ends = _is_right_of(path[:-1], path[1:], start) != _is_right_of(path[:-1], path[1:], end)
            crossings += int(np.count_nonzero(steps_over & between_ends))
        for zone in placement.zones:
            polygon = zone.astype(np.float32)
            is_inside = [cv2.pointPolygonTest(polygon, point, measureDist=False) >= 0 for point in path.tolist()]
            entries += int(np.count_nonzero(np.diff(is_inside, prepend=0) == 1))
    return crossings, entries


def true_counts_with_jitter_once(truth: Floats, placement: Placement, rate: float) -> tuple[int, int]:
    counters: list[LineCounter | ZoneCounter] = [LineCounter("", line.tolist()) for line in placement.lines]
    counters += [ZoneCounter("", zone.tolist()) for zone in placement.zones]
    kinds: Counter[str] = Counter()
    for rows in true_paths(truth):
        path = [Seen(Moment(frame, frame / rate), 1, 0, 1, (x, y), size, False) for frame, x, y, size in rows.tolist()]
        for counter in counters:
            kinds.update(event.kind for seen in path for event in counter.see(1, seen))
            kinds.update(event.kind for event in counter.lose(1))
    return kinds["in"] + kinds["out"], kinds["enter"]


def our_counts(sequence: Path, placements: list[Placement], weights: str | None, look_ahead: bool) -> Floats:
    """(placements, 2): crossings and entries, from one run of detect.py."""
    flags: dict[str, Any] = {"weights": weights, "classes": "person"}
    if not weights:
        flags = {"detections": sequence / "det" / "det.txt"}
    flags["line"] = [line.tolist() for placement in placements for line in placement.lines]
    flags["zone"] = [zone.tolist() for placement in placements for zone in placement.zones]
    with tempfile.TemporaryDirectory() as scratch, quiet(True):
        counts = detect.run(source=sequence, project=scratch, nosave=True, look_ahead=look_ahead, **flags)["counts"]
    numbers = range(1, REGIONS * len(placements) + 1)
    table = [(counts[f"line{number}"]["total"], counts[f"zone{number}"]["entries"]) for number in numbers]
    return np.reshape(table, (-1, REGIONS, 2)).sum(1)


def compared(sequence: Path, weights: str | None, seeds: range) -> Floats:
    """(truths + modes, placements, 2): the true counts in each way, then ours in each mode."""
    (source,), truth = list_videos([str(sequence)], None), true_rows(sequence)
    placements = [placed_at_random(seed, read_header(source.frame_files[0]).size) for seed in seeds]
    every_step = [true_counts(truth, placement) for placement in placements]
    jitter_once = [true_counts_with_jitter_once(truth, placement, source.frame_rate) for placement in placements]
    ours = [our_counts(sequence, placements, weights, look_ahead) for look_ahead in MODES.values()]
    return np.array([every_step, jitter_once, *ours])


def print_table(title: str, counts: Floats) -> None:
    print(f"\n{title}: a column for each placement, then all together")
    for name, table in zip(("crossings", "entries"), np.moveaxis(counts, 2, 0), strict=True):
        truths, ours = np.split(np.column_stack([table, table.sum(1)]), [len(TRUTHS)])
        for way, true in zip(TRUTHS, truths, strict=True):
            print(f"{f'true {name}, {way}':28}" + "".join(f"{count:8}" for count in true))
            for mode, row in zip(MODES, ours, strict=True):
                print(f"  {mode:26}" + "".join(f"{error:+8.1%}" for error in (row - true) / np.maximum(true, 1)))


def _is_right_of(start: Floats, end: Floats, points: Floats) -> NDArray[np.bool_]:
    along, to_points = end - start, points - start
    return along[..., 0] * to_points[..., 1] > along[..., 1] * to_points[..., 0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sequences", nargs="*", type=Path)
    parser.add_argument("--weights")
    parser.add_argument("--generated", type=int, default=0, help="so many generated scenes, in place of sequences")
    parser.add_argument("--seed", type=int, default=0, help="of the first placement and of the first generated scene")
    options = parser.parse_args()
    if bool(options.sequences) == bool(options.generated):
        parser.error("give either sequences or --generated")

    with tempfile.TemporaryDirectory() as scratch:
        sequences = [folder for folder in options.sequences if folder.is_dir()]
        for seed in range(options.seed, options.seed + options.generated):
            sequences.append(write_sequence(Path(scratch, f"generated{seed}"), seed, GENERATED_SECONDS))
        tables = []
        for sequence in sequences:
            tables.append(compared(sequence, options.weights, range(options.seed, options.seed + PLACEMENTS)))
            print_table(sequence.name, tables[-1])
    print_table("All sequences", np.sum(tables, axis=0))


if __name__ == "__main__":
    main()
