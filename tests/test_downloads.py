import hashlib
import re

import pytest
from helpers import serving, write

from utils.errors import InputError, LookonceError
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
