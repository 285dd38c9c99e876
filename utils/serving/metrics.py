"""What /metrics gives Prometheus. No label holds text from a request, so their number is bounded."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)  # seconds


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("lookonce_requests", "Requests answered.", ["path", "status"], registry=registry)
        self.request_seconds = Histogram(
            "lookonce_request_seconds",
            "Time to answer, waiting included.",
            ["path"],
            registry=registry,
            buckets=BUCKETS,
        )
        self.model_seconds = Histogram(
            "lookonce_model_seconds", "Time to decode an image and run the model.", registry=registry, buckets=BUCKETS
        )
        self.objects = Counter("lookonce_objects", "Objects found, by class.", ["name"], registry=registry)
        self.queue = Gauge("lookonce_queue_images", "Images that wait for the model, or are in it.", registry=registry)


class CountMetrics(Collector):
    """What /counts gives. The totals go on after a restart, so they are read, not counted here."""

    def __init__(self, report: Callable[[], Mapping[str, Any]]) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report, place = self._report(), ["source", "name"]
        crossings = CounterMetricFamily("lookonce_crossings", "Crossings of a line.", labels=[*place, "direction"])
        entries = CounterMetricFamily("lookonce_entries", "Entries into a zone.", labels=place)
        occupancy = GaugeMetricFamily("lookonce_occupancy", "Objects in a zone now.", labels=place)
        for source, counts in report["counts_by_source"].items():
            for name, figures in counts.items():
                labels = [_valid_text(source), _valid_text(name)]
                if figures["kind"] == "line":
                    crossings.add_metric([*labels, "in"], figures["in"])
                    crossings.add_metric([*labels, "out"], figures["out"])
                else:
                    entries.add_metric(labels, figures["entries"])
                    occupancy.add_metric(labels, figures["occupancy"])

        is_up = GaugeMetricFamily("lookonce_source_up", "1 while a source sends frames.", labels=["source"])
        frames = CounterMetricFamily("lookonce_frames", "Frames that were looked at.", labels=["source"])
        skipped = CounterMetricFamily("lookonce_skipped_frames", "Those that skipped the model.", labels=["source"])
        for source, state in report["sources"].items():
            is_up.add_metric([_valid_text(source)], state["state"] == "up")
            frames.add_metric([_valid_text(source)], state["frames"])
            skipped.add_metric([_valid_text(source)], state["skipped"])
        if report["sources"]:
            yield from (crossings, entries, occupancy, is_up, frames, skipped)


def _valid_text(name: str) -> str:
    """A file's name may not be UTF-8."""
    return name.encode(errors="replace").decode()
