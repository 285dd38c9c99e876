"""Choose a model's InputSpec from its training images."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from utils.core.files import FileError
from utils.core.image_formats import JPEG_SUFFIXES
from utils.core.images import read_header, read_samples
from utils.core.input_spec import OWN_RANGE, InputSpec, Range, own_range, spec_of_ranges
from utils.core.logs import log
from utils.datasets.labels.records import Dataset, Record

MAX_OPENED, MAX_MEASURED, MAX_MEASURED_PIXELS = 2000, 200, 2e8
KEPT_MARGIN, KEPT_SHARE = 0.05, 0.25  # the start's range is kept if the data's is nearly inside it, and fills this much


def choose_input_spec(dataset: Dataset, start: InputSpec = OWN_RANGE) -> InputSpec:
    """`start` is that of the weights that are fine-tuned. It is kept where it suits, since they know its brightness."""
    measured = _measure(dataset.splits.get("train") or dataset.records)
    if not measured:
        return start if start.is_measured else OWN_RANGE
    ((dtype, _),) = Counter(dtype for dtype, _ in measured).most_common(1)
    ranges = [of_image for of_type, of_image in measured if of_type == dtype]
    spec = start if start.is_measured and _suits(start, ranges) else spec_of_ranges(dtype, ranges)
    log(f"Images of {dtype}: {spec}{', as for the starting weights' if spec is start else ''}.")
    return spec


def _measure(records: Sequence[Record]) -> list[tuple[str, Range]]:
    """The type and the range of a sample of the deep images. It goes by content, so that it is the same anywhere."""
    candidates = [record for record in records if record.path.suffix.lower() not in JPEG_SUFFIXES]
    measured: list[tuple[str, Range]] = []
    pixels = 0
    for record in sorted(candidates, key=lambda record: record.content)[:MAX_OPENED]:
        with suppress(FileError):  # damage is reported where the image is used
            if read_header(record.path).is_deep:
                samples = read_samples(record.path)
                measured.append((samples.dtype.name, own_range(samples)))
                pixels += record.size[0] * record.size[1]
        if len(measured) == MAX_MEASURED or pixels > MAX_MEASURED_PIXELS:
            break
    return measured


def _suits(start: InputSpec, ranges: Sequence[Range]) -> bool:
    assert start.value_range
    black, white = start.value_range
    low, high = min(low for low, _ in ranges), max(high for _, high in ranges)
    margin = KEPT_MARGIN * (white - black)
    return black - margin <= low and high <= white + margin and high - low >= KEPT_SHARE * (white - black)
