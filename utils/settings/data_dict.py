"""A data YAML that is given from Python as a dict."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from utils.core.credentials import without_secrets
from utils.core.files import cache_folder, typed_path, write_atomic
from utils.errors import InputError


def data_yaml_from_dict(data: Mapping[str, Any]) -> Path:
    """Write the dict to the cache folder, under a name that follows from its content, and return the file.

    As in a YAML, the splits start from `path`. That starts from the working folder, and is written out in full.
    """
    keys = without_secrets(_plain(data))
    if all(value is None for value in keys.values()):
        raise InputError("data: the dict is empty. Give it a data YAML's keys, such as 'train', 'val' and 'names'.")
    keys["path"] = os.path.abspath(typed_path(str(keys.get("path") or ".")))
    if not os.path.isdir(keys["path"]) and not keys.get("download"):
        raise InputError(f"data: its 'path', {keys['path']}, is not a folder. Correct it.")
    if isinstance(keys.get("names"), str):  # a file that lists the classes
        keys["names"] = os.path.abspath(typed_path(keys["names"]))

    # The splits lead, since they are read in the order of the file.
    ordered = {key: keys[key] for key in ["train", "val", "test", *sorted(keys)] if key in keys}
    text = yaml.safe_dump(ordered, sort_keys=False, allow_unicode=True)
    path = cache_folder() / "data-yamls" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.yaml"
    if not path.is_file() or path.read_bytes() != text.encode():
        write_atomic(path, text)
    return path


def _plain(value: object) -> Any:
    """With only the types that YAML holds."""
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise InputError(f"data: the dict holds a {type(value).__name__}. Use text, paths, numbers, lists and dicts.")
