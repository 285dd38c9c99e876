"""See that a real Label Studio shows serve.py's pre-labels on an uploaded image. Both run on this machine only.

  python -m venv studio-env && studio-env/bin/pip install label-studio
  python tools/try_label_studio.py studio-env/bin/label-studio screenshot.png

It needs the development requirements and Chromium, and takes a few minutes, so it is not among the tests.
"""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from playwright.sync_api import Page, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
IMAGE, WEIGHTS = ROOT / "data" / "images" / "shapes1.jpg", ROOT / "data" / "demo.safetensors"
USER, PASSWORD, SERVER_TOKEN = "user@localhost", secrets.token_hex(), secrets.token_hex()
OFFLINE = {"COLLECT_ANALYTICS": "false", "LATEST_VERSION_CHECK": "false", "SENTRY_DSN": "", "FRONTEND_SENTRY_DSN": ""}
# By default, Label Studio connects to no model at a local address.
LOCAL_MODELS = {"ML_BLOCK_LOCAL_IP": "false", "SSRF_PROTECTION_ENABLED": "false"}
START_SECONDS = 600


def start(stack: ExitStack, command: list[Any], environment: dict[str, str]) -> str:
    """Returns its address, once it listens. The port's number is added to the command."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    process = stack.enter_context(subprocess.Popen([*command, str(port)], env=os.environ | environment))
    stack.callback(process.terminate)
    deadline = time.monotonic() + START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return f"http://127.0.0.1:{port}"
        time.sleep(0.5)
    sys.exit(f"{command[0]} did not start.")


def post(page: Page, url: str, **content: Any) -> Any:
    response = page.request.post(url, timeout=120_000, **content)
    if not response.ok:
        sys.exit(f"{url}: {response.status} {response.text()}")
    return response.json()


def main() -> None:
    program, screenshot = sys.argv[1:]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        command = [program, "start", "--no-browser", "--internal-host", "127.0.0.1", "--data-dir", folder]
        command += ["--username", USER, "--password", PASSWORD, "--port"]
        studio = start(stack, command, OFFLINE | LOCAL_MODELS)
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=shutil.which("chromium"), args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        page = browser.new_page(viewport={"width": 1500, "height": 950})
        page.set_default_timeout(120_000)
        page.goto(f"{studio}/user/login")
        page.fill("[name=email]", USER)
        page.fill("[name=password]", PASSWORD)
        with page.expect_navigation():
            page.press("[name=password]", "Enter")

        tokens = {"LABEL_STUDIO_API_KEY": post(page, f"{studio}/api/token/")["token"], "LOOKONCE_TOKEN": SERVER_TOKEN}
        serve = [sys.executable, ROOT / "serve.py", "--weights", WEIGHTS, "--label-studio", studio, "--port"]
        server = start(stack, serve, tokens)
        headers = {"Authorization": f"Bearer {SERVER_TOKEN}"}
        names = [
            box["name"] for box in post(page, f"{server}/predict", data=IMAGE.read_bytes(), headers=headers)["boxes"]
        ]

        labels = "".join(f'<Label value="{name}"/>' for name in set(names))
        control = f'<RectangleLabels name="boxes" toName="image">{labels}</RectangleLabels>'
        config = f'<View><Image name="image" value="$image"/>{control}</View>'
        project = post(page, f"{studio}/api/projects/", data={"title": "Shapes", "label_config": config})["id"]
        file = {"name": IMAGE.name, "mimeType": "image/jpeg", "buffer": IMAGE.read_bytes()}
        post(page, f"{studio}/api/projects/{project}/import", multipart={"file": file})
        login = {"auth_method": "BASIC_AUTH", "basic_auth_user": "anyone", "basic_auth_pass": SERVER_TOKEN}
        post(page, f"{studio}/api/ml/", data={"project": project, "url": server, "title": "Lookonce", **login})

        page.goto(f"{studio}/projects/{project}/data?labeling=1")
        regions = page.locator(".lsf-outliner-item__title")
        try:
            regions.first.wait_for()
            page.wait_for_timeout(3000)  # for the image
        finally:
            page.screenshot(path=screenshot)
        shown = [text.strip() for text in regions.all_inner_texts()]
        print(f"The server finds {sorted(names)}, and Label Studio shows {sorted(shown)}.")
        sys.exit(0 if sorted(shown) == sorted(names) else 1)


if __name__ == "__main__":
    main()
