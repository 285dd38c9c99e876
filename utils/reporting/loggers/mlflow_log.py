"""A run's settings, rows and best weights, for MLflow. Nothing that goes wrong here stops a run."""

import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from utils.core.extras import require
from utils.core.files import read_text, write_atomic
from utils.core.logs import log, warn
from utils.reporting.results import Row
from utils.storage.run_folders import BEST

RUN_ID_FILE = "mlflow_run.txt"  # by which a resumed run goes on in the same MLflow run
DEFAULT_EXPERIMENT = "lookonce"
MAX_VALUE_LENGTH = 6000  # MLflow's limit for a parameter
# Unless the user has set them. By default, MLflow would hold the run up for minutes while its server is down.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


class MlflowLog:
    """It logs to where MLFLOW_TRACKING_URI says, under MLFLOW_EXPERIMENT_NAME."""

    def __init__(self, folder: Path, settings: Mapping[str, Any], is_resumed: bool) -> None:
        self._folder = folder
        self._client: Any = None
        self._run_id = ""
        self._has_failed = False
        with self._stopping_on_error():
            require("it", "mlflow")
            for name, value in ENVIRONMENT.items():
                os.environ.setdefault(name, value)
            logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)  # it would warn of every retry
            import mlflow

            self._client = mlflow.MlflowClient()
            run = self._earlier_run() if is_resumed and (folder / RUN_ID_FILE).exists() else self._new_run(settings)
            self._last_epoch = run.data.metrics.get("epoch", -1)
            log(f"MLflow: run {self._run_id}, at {mlflow.get_tracking_uri()}")

    def add(self, rows: Sequence[Row]) -> None:
        """Given all the rows so far, it logs those that MLflow lacks."""
        new_rows = [] if self._has_failed else [row for row in rows if row["epoch"] > self._last_epoch]
        if new_rows:
            with self._stopping_on_error():
                from mlflow.entities import Metric

                now_ms = round(1000 * time.time())
                metrics = [
                    Metric(key.replace(":", "_"), value, now_ms, int(row["epoch"]))
                    for row in new_rows
                    for key, value in row.items()
                ]
                self._client.log_batch(self._run_id, metrics)
                self._last_epoch = new_rows[-1]["epoch"]

    def close(self, finished: bool) -> None:
        """The run is ended whatever has failed before, or MLflow would show it as running for ever."""
        if not self._run_id:
            return
        if (self._folder / BEST).exists():
            with self._stopping_on_error():
                self._client.log_artifact(self._run_id, str(self._folder / BEST), str(BEST.parent))
        with self._stopping_on_error():
            self._client.set_terminated(self._run_id, "FINISHED" if finished else "KILLED")

    def _new_run(self, settings: Mapping[str, Any]) -> Any:
        from mlflow.entities import Param

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT
        experiment = self._client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(name)
        run = self._client.create_run(experiment_id, run_name=self._folder.name)
        self._run_id = run.info.run_id
        write_atomic(self._folder / RUN_ID_FILE, f"{self._run_id}\n")
        self._client.log_batch(self._run_id, params=[Param(key, _text(value)) for key, value in settings.items()])
        return run

    def _earlier_run(self) -> Any:
        self._run_id = read_text(self._folder / RUN_ID_FILE).strip()
        self._client.update_run(self._run_id, "RUNNING")
        return self._client.get_run(self._run_id)

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                warn(f"training goes on without MLflow: {error}")
            self._has_failed = True


def _text(value: object) -> str:
    return (" ".join(map(str, value)) if isinstance(value, tuple) else str(value))[:MAX_VALUE_LENGTH]
