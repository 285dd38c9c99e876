"""serve.py in a process of its own, and plain clients for it."""

import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from helpers import command_line, wait_for


class Reply(NamedTuple):
    status: int
    headers: object
    body: bytes

    def json(self):
        return json.loads(self.body)


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Reply(response.status, response.headers, response.read())


class Server(NamedTuple):
    process: subprocess.Popen
    port: int
    log: Path

    def ask(self, path, body=None, **headers):
        """A POST if there is a body, which may be a dict for JSON."""
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            content = json.dumps(body) if isinstance(body, dict) else body
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def begin(self, content, sent=None):
        """A socket on which a request has been sent, with the first `sent` bytes of its body."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(
            b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(content) + content[:sent]
        )
        return connection

    def metric(self, name):
        found = re.search(rf"^{re.escape(name)} (\S+)$", self.ask("/metrics").body.decode(), re.MULTILINE)
        return float(found[1]) if found else 0


@contextmanager
def running_server(*flags, env=None):
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.txt")
        with log.open("w") as file:
            line = command_line("serve", "--port", 0, *flags)
            process = subprocess.Popen(line, stderr=file, stdout=file, cwd=folder, env=os.environ | (env or {}))
        try:
            wait_for(lambda: "Serving" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield Server(process, int(re.search(r" at http://[\d.]+:(\d+)", log.read_text())[1]), log)
        finally:
            process.kill()
            process.wait()
        assert "Traceback" not in log.read_text(), log.read_text()
