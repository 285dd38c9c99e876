"""What /metrics gives Prometheus. No label holds text from a request, so their number is bounded."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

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
