"""A key in a URL is in no file and no output, and a download follows its server."""

import base64
import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors
import safetensors.numpy
from helpers import picture, write

import check
import export
import train
import val
from utils.core import credentials
from utils.core.logs import redacted
from utils.datasets import snapshot
from utils.datasets.load import load_dataset
from utils.datasets.sources.fetch import fetched
from utils.errors import LookonceError
from utils.storage.disk_cache import stored_path
from utils.storage.run_folders import DEMO_WEIGHTS
from utils.training.requests import rank_flags, read_request

SECRET = "Zq7sEcReT"
LONG_AGO = "Mon, 01 Jan 2018 00:00:{:02} GMT"


@pytest.fixture
def site(tmp_path, monkeypatch):
    """It gives `content` with `headers`, but only for the key."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    site = SimpleNamespace(content=b"", headers={}, asked=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.asked += 1
            login = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode()
            if SECRET not in self.path + login or not site.content:
                return self.send_error(403)
            is_same = self.headers.get("If-None-Match", "") == site.headers.get("ETag")
            self.send_response(304 if is_same else 200)
            for name, value in site.headers.items():
                self.send_header(name, value)
            self.end_headers()
            if not is_same:
                self.wfile.write(site.content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a client that has seen the headers hangs up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site.host = f"127.0.0.1:{server.server_port}"
        site.url = f"http://{site.host}/set.zip?key={SECRET}"
        yield site
        server.shutdown()


def zipped(folder):
    return Path(shutil.make_archive("set", "zip", folder)).read_bytes()


def small_set(count):
    folder = Path(f"set{count}")
    for number in range(count):
        picture(folder / "images" / f"{number}.png", (40 + number, 40))
        write(folder / "labels" / f"{number}.txt", "0 0.5 0.5 0.5 0.5\n")
    return zipped(folder)


def as_another_process():
    credentials.stand_in.cache_clear()
    credentials._typed_urls.clear()


def assert_no_secret(folder, capfd, *results, but=None):
    files = [path for path in folder.rglob("*") if path != but]
    assert [
        path for path in files if SECRET in path.name or (path.is_file() and SECRET.encode() in path.read_bytes())
    ] == []
    assert SECRET not in "".join(capfd.readouterr()) + repr(results)


def test_a_run_holds_no_key_and_resumes_and_validates_from_the_cache(site, tiny, interrupt, tmp_path, capfd):
    site.content = zipped(tiny["data"].parent)
    flags = tiny | {"data": site.url, "epochs": 2, "noplots": False}
    assert SECRET not in " ".join(rank_flags(read_request(flags)[0], tmp_path))
    interrupt(lambda state: state.epoch == 1, **flags)
    as_another_process()
    site.content, asked = b"", site.asked
    trained = train.run(resume=True)
    scored = val.run(save_json=True, thresholds="f1")
    assert site.asked == asked
    assert_no_secret(tmp_path, capfd, trained, vars(trained), scored)

    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(LookonceError, match="Give --data again"):
        val.run()


def test_resuming_takes_the_key_out_of_a_stored_runs_settings(site, tiny, interrupt, tmp_path, capfd):
    site.content = zipped(tiny["data"].parent)
    interrupt(lambda state: state.step == 1, **tiny | {"data": site.url, "epochs": 1})
    options = Path("runs/train/exp/opt.yaml")
    options.write_text(options.read_text().replace(credentials.stand_in(site.url), site.url))
    assert SECRET in options.read_text()
    assert_no_secret(tmp_path, capfd, train.run(resume=True))


def test_a_signed_link_in_a_label_file_is_named_without_its_key(tmp_path, capfd):
    picture(tmp_path / "set" / "a.png")
    rows = [f"{image},a,1,1,50,50" for image in ("a.png", f"http://127.0.0.1/b.png?sig={SECRET}")]
    table = write(tmp_path / "set" / "labels.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    result = check.run(data=table)
    assert "b.png" in repr(result)
    assert_no_secret(tmp_path, capfd, result, but=table)


def test_a_stored_checkpoints_key_is_not_handed_on(site, tiny, tmp_path, capfd):
    site.content = zipped(tiny["data"].parent)
    with safetensors.safe_open(DEMO_WEIGHTS, "np") as file:
        header = json.loads(file.metadata()["lookonce"])
    header["settings"]["data"] = [site.url]
    old = tmp_path / "old.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load_file(DEMO_WEIGHTS), old, {"lookonce": json.dumps(header)})
    scored = val.run(weights=old, thresholds="f1", imgsz=96)
    tuned = train.run(**tiny | {"cfg": None, "weights": old, "epochs": 1})
    exported = export.run(weights=old, include="torchscript", imgsz=96, out=tmp_path / "exports")
    assert list(tmp_path.glob("runs/val/exp/*_thresholds.safetensors"))
    assert_no_secret(tmp_path, capfd, scored, tuned, exported, but=old)


@pytest.mark.parametrize("form", ["me:{key}@{host}/set.zip", "{key}@{host}", "{host}/?sv=1&sig={key}", "{host}?{key}"])
def test_each_place_of_a_key_in_a_download_that_is_given_as_a_dict(site, form, tmp_path, capfd):
    site.content, url = small_set(2), "http://" + form.format(key=SECRET, host=site.host)
    flags = {"data": {"train": "images", "names": ["a"], "path": "absent", "download": url}}
    assert len(load_dataset(read_request(flags)[0].data).records) == 2
    site.content = b""
    with pytest.raises(LookonceError) as raised:
        fetched([(url, "0" * 64)], "the data", "")
    assert_no_secret(tmp_path, capfd, str(raised.value), redacted(f"--weights {url}: no such file"))


@pytest.mark.parametrize("flag", ["--hyp", "--cfg", "--weights"])
def test_a_url_where_a_file_belongs_is_refused_without_its_key(site, tiny, flag, capfd):
    url = f"http://me:{SECRET}@{site.host}/a.yaml?sig={SECRET}"
    assert train.main(["--data", str(tiny["data"]), flag, url]) == 2
    said = capfd.readouterr().err
    assert site.host in said and SECRET not in said


def test_links_that_differ_only_in_their_query_are_different_data(site):
    site.content = small_set(2)
    first = fetched([(f"{site.url}&id=1", None)], "the data", "")
    assert fetched([(f"{site.url}&id=2", None)], "the data", "") != first


@pytest.mark.parametrize("as_yaml", [False, True])
@pytest.mark.parametrize("header", ["ETag", "Last-Modified", "X-Nothing"])
def test_a_changed_file_is_fetched_again(site, header, as_yaml, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(snapshot, "MIN_IMAGES", 1)
    yaml = write(tmp_path / "own" / "data.yaml", f"train: images\nnames: [a]\ndownload: {site.url}")

    def image_count():
        return len(load_dataset(str(yaml) if as_yaml else site.url).records)

    for count in (2, 3):
        site.content = small_set(count)
        site.headers = {header: f'"{count}"' if header == "ETag" else LONG_AGO.format(count)}
        assert image_count() == count
        capfd.readouterr()
        assert image_count() == count
        said = capfd.readouterr().err
        assert "Unpacking" not in said and ("Downloading" in said) == (header == "X-Nothing")
    for site.content in (b"", b"<html>Sign in</html>"):
        site.headers = {}
        assert image_count() == 3
        assert "Using the cached copy" in capfd.readouterr().err


def test_a_hash_or_a_resumed_run_asks_nothing(site):
    site.content = small_set(2)
    pinned = [(site.url, hashlib.sha256(site.content).hexdigest())]
    folder, digest = fetched(pinned, "the data", ""), load_dataset(site.url).digest
    site.content, asked = small_set(3), site.asked
    assert fetched(pinned, "the data", "") == folder
    assert load_dataset(site.url, resumed_digest=digest).digest == digest
    assert site.asked == asked


def test_a_download_that_lies_under_its_whole_url_is_found_after_the_link_has_expired(site):
    site.content = small_set(2)
    fetched([(site.url, None)], "the data", "").rename(stored_path("downloads", (site.url, None)))
    site.content = b""
    assert len(load_dataset(site.url).records) == 2
