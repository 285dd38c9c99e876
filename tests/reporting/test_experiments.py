"""on_epoch, --mlflow, and ranking runs."""

import socket
from pathlib import Path

import pytest
from helpers import last_tensors, results, same_tensors

import train
import val
from utils.errors import InputError
from utils.storage.run_folders import DEMO_WEIGHTS

RUN = Path("runs/train/exp")


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_on_epoch_gets_each_row_and_may_end_the_run_with_its_best_weights(tiny, device):
    rows = []

    def on_epoch(row):
        rows.append(row)
        return True if row["epoch"] == 2 else 1  # only True stops it

    result = train.run(**tiny | {"epochs": 50, "val_period": 20, "device": device}, on_epoch=on_epoch)
    saved = results(RUN)
    assert [f"{row['train/box_loss']:.6g}" for row in rows] == [row["train/box_loss"] for row in saved]
    assert result["epochs"] == len(saved) == 3
    assert float(saved[-1]["metrics/mAP_0.5"]) == pytest.approx(result["map50"], abs=1e-5)
    assert Path(result["weights"]).is_file()


def test_an_error_in_on_epoch_is_raised_once_the_run_is_saved(tiny):
    with pytest.raises(ZeroDivisionError):
        train.run(**tiny, on_epoch=lambda row: 1 / (row["epoch"] - 1))
    assert len(results(RUN)) == 2
    train.run(resume=True)
    assert same_tensors(last_tensors(RUN), last_tensors(train.run(**tiny)["save_dir"]))
    with pytest.raises(InputError, match="expected a function"):
        train.run(**tiny, on_epoch="print")


@pytest.fixture
def mlflow_at(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "shapes")
    return lambda address: monkeypatch.setenv("MLFLOW_TRACKING_URI", address)


def test_mlflow_gets_the_settings_each_row_once_and_the_best_weights_also_over_a_resume(tiny, interrupt, mlflow_at):
    mlflow_at(f"sqlite:///{Path('mlflow.db').absolute()}")
    interrupt(lambda state: state.epoch == 2, **tiny, mlflow=True)
    result = train.run(resume=True)

    from mlflow import MlflowClient

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("shapes").experiment_id])
    assert (run.info.status, run.info.run_name, run.data.params["batch_size"]) == ("FINISHED", "exp", "8")
    history = sorted(
        (one.step, f"{one.value:.6g}") for one in client.get_metric_history(run.info.run_id, "train/box_loss")
    )
    assert history == [(int(row["epoch"]), row["train/box_loss"]) for row in results(RUN)]
    copy = client.download_artifacts(run.info.run_id, "weights/best.safetensors", ".")
    assert Path(copy).read_bytes() == Path(result["weights"]).read_bytes()


def test_a_run_says_once_that_mlflow_is_down_and_goes_on(tiny, mlflow_at, capsys):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mlflow_at(f"http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}")
        assert train.run(**tiny, mlflow=True, save_every="0.001s")["epochs"] == 4
    said = capsys.readouterr().err
    assert said.count("training goes on without MLflow") == 1 and "s3cret" not in said


def test_any_number_of_runs_are_ranked(tiny, shapes, browser, capsys):
    weak = [train.run(**tiny | {"epochs": epochs})["save_dir"] for epochs in (1, 3)]
    result = val.run(weights=[weak[0], DEMO_WEIGHTS, weak[1]], data=shapes, compare=True)
    ranking = result["ranking"]
    assert result["weights"] == ranking[0]["weights"] == str(DEMO_WEIGHTS)
    assert [row["map50_95"] for row in ranking] == sorted((row["map50_95"] for row in ranking), reverse=True)
    assert [(row["rank"], row["verdict"]) for row in ranking[1:]] == [(2, "worse"), (3, "worse")]
    assert (result["comparison"]["a"], result["comparison"]["b"]) == (ranking[1]["weights"], ranking[0]["weights"])
    assert capsys.readouterr().err.count("): worse") == 2

    page = browser.new_page()
    page.goto(Path(result["save_dir"], "report.html").absolute().as_uri())
    assert page.inner_text("#ranking").count("): worse") == 2
