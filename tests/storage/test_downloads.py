import hashlib
import io
import os
import re
import socket
import threading
import zipfile

import pytest
import safetensors.numpy
from helpers import serving, write

from utils.errors import InputError, LookonceError
from utils.storage import downloads, hub, pretrained
from utils.storage.downloads import download

CONTENT = bytes(range(256)) * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def site(tmp_path):
    return write(tmp_path / "site" / "file", CONTENT).parent


@pytest.mark.parametrize("ranges", [True, False])
def test_a_cut_off_download_goes_on(site, tmp_path, capsys, ranges):
    requests, path = [], tmp_path / "cache" / "file"
    with serving(site, requests, cut_at=1000, ranges=ranges) as url:
        with pytest.raises(LookonceError, match=f"hung up .* fetch {url}/file .* save it as {re.escape(str(path))}"):
            download(f"{url}/file", path, "a file", "MIT", SHA256)
        assert not path.exists()
        download(f"{url}/file", path, "a file", "MIT", SHA256)
        download(f"{url}/file", path, "a file", "MIT", SHA256)
    assert (requests, path.read_bytes()) == ([None, "bytes=1000-"], CONTENT)
    assert f"Downloading a file (licence: MIT) from {url}/file" in capsys.readouterr().err


def test_a_leftover_longer_than_the_file_is_replaced(site, tmp_path):
    write(tmp_path / "file.part", CONTENT * 2)
    with serving(site) as url:
        download(f"{url}/file", tmp_path / "file", "a file", "MIT")
    assert (tmp_path / "file").read_bytes() == CONTENT


@pytest.mark.parametrize(("name", "sha256", "message"), [("file", "0" * 64, "SHA-256"), ("absent", None, "Not Found")])
def test_a_bad_download_leaves_no_file(site, tmp_path, name, sha256, message):
    with serving(site) as url, pytest.raises(LookonceError, match=message):
        download(f"{url}/{name}", tmp_path / "cache" / "file", "a file", "MIT", sha256)
    assert list(tmp_path.glob("cache/file*")) == []


def test_only_the_web_is_a_source(site, tmp_path):
    with pytest.raises(InputError, match="not an http or https URL"):
        download((site / "file").as_uri(), tmp_path / "copy", "a file", "MIT")


def test_the_rest_of_another_version_is_not_joined_to_a_leftover(site, tmp_path):
    write(tmp_path / "file.part", b"old")
    write(tmp_path / ".file.part.version", '"old"')
    with serving(site) as url:
        download(f"{url}/file", tmp_path / "file", "a file", "MIT")
    assert (tmp_path / "file").read_bytes() == CONTENT


@pytest.fixture
def published_at(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return lambda url: monkeypatch.setattr(pretrained, "FAMILIES", [pretrained.YOLOX._replace(url=url)])


def test_only_weights_that_open_are_cached_or_count_as_at_hand(tmp_path, published_at):
    page, whole = b"<html>Sign in</html>", io.BytesIO()
    with zipfile.ZipFile(whole, "w") as zipped:
        zipped.writestr("archive/data.pkl", CONTENT)
    served, cached = write(tmp_path / "site" / "yolox_s.pth", page), tmp_path / "lookonce" / "weights" / "yolox_s.pth"
    with serving(served.parent) as url:
        published_at(url)
        with pytest.raises(LookonceError, match="does not open"):
            pretrained.published_weights("yolox_s")
        assert list(cached.parent.glob("yolox*")) == []
        for bad in (page, whole.getvalue()[:-99], whole.getvalue().replace(b"abc", b"xyz", 1)):
            write(cached, bad)
            assert not pretrained.is_at_hand("yolox_s")
        write(served, whole.getvalue())
        assert pretrained.published_weights("yolox_s").read_bytes() == whole.getvalue()
    assert pretrained.is_at_hand("yolox_s") and pretrained.is_at_hand("scenes_n")
    assert not pretrained.is_at_hand("yolox_m")


@pytest.fixture
def silent(monkeypatch):
    """The URL of a port that takes a connection and never answers."""
    monkeypatch.setattr(downloads, "BRIEF_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def test_published_weights_are_given_up_when_a_server_or_a_name_lookup_is_silent(silent, published_at, monkeypatch):
    published_at(silent)
    with pytest.raises(LookonceError, match=r"no answer in 0\.1 s"):
        pretrained.published_weights("yolox_s")
    released = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: released.wait() and [])
    with pytest.raises(LookonceError, match=r"no answer in 0\.1 s"):
        pretrained.published_weights("yolox_s")
    released.set()


def test_the_hub_is_asked_for_a_revision_and_a_bad_file_does_not_count(silent, site, tmp_path, monkeypatch):
    client = pytest.importorskip("huggingface_hub")
    name, asked, answers = "facebook/dinov2-small", [], [b"<html>", safetensors.numpy.save({})]
    file = tmp_path / "models--facebook--dinov2-small" / "snapshots" / hub.REVISIONS[name] / hub.WEIGHTS_FILE

    def fetch(repository, file_name, revision, **_):
        asked.append(revision)
        return write(file, answers.pop(0))

    monkeypatch.setattr(client, "hf_hub_download", fetch)
    for key, value in {"HF_HUB_CACHE": os.fspath(tmp_path), "HF_HUB_OFFLINE": False, "ENDPOINT": silent}.items():
        monkeypatch.setattr(client.constants, key, value)
    write(file, b"<html>")
    with pytest.raises(LookonceError, match="cannot be reached"):
        hub.hub_weights(name, "DINOv2", "", "")
    with serving(site) as url:
        monkeypatch.setattr(client.constants, "ENDPOINT", url)
        with pytest.raises(LookonceError, match="does not open"):
            hub.hub_weights(name, "DINOv2", "", "")
        assert not file.exists()
        assert hub.hub_weights(name, "DINOv2", "", "") == file
    assert hub.hub_weights(name, "DINOv2", "", "") == file  # with no server
    assert asked == [hub.REVISIONS[name]] * 2
