"""Clients of the server. As a program: send `pnn serve` each [path, body, token] on stdin, and print the answers."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from http.client import HTTPConnection

import pyarrow as pa
from starlette.requests import Request

from pnn_dist.serving.encoding import Encoders
from pnn_dist.serving.openapi import ARROW
from pnn_dist.serving.service import Service
from pnn_dist.serving.settings import Serving


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def arrow_stream(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as stream:
        stream.write_table(table)
    return sink.getvalue().to_pybytes()


class Local:
    """One replica and its encoders in this process, with no Ray and no socket."""

    def __init__(self, bundle, token=None, **settings):
        self.bundle, self.runner = bundle, asyncio.Runner()
        self.service = Service(Serving(source=bundle.folder, **settings), token, Encoders("cpu"), None)

    def __enter__(self):
        self.runner.run(self.service.take_up(lambda: self.bundle))
        return self

    def __exit__(self, *_):
        self.runner.close()

    async def request(self, target, body=None, **headers):
        async def receive():
            return {"type": "http.request", "body": body if isinstance(body, bytes) else json.dumps(body).encode()}

        path, _, query = target.partition("?")
        scope = {"type": "http", "method": "GET" if body is None else "POST", "path": path}
        scope |= {"query_string": query.encode()}
        scope |= {"headers": [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()]}
        response = await self.service(Request(scope, receive))
        read = (lambda content: pa.ipc.open_stream(content).read_all()) if response.media_type == ARROW else json.loads
        return response.status_code, read(response.body)

    def send(self, target, body=None, **headers):
        return self.runner.run(self.request(target, body, **headers))

    def prescribe(self, rows, query=""):
        status, answer = self.send(f"/prescribe{query}", {"rows": rows})
        assert status == 200, answer
        return answer

    def together(self, bodies, **headers):
        async def gathered():
            return await asyncio.gather(*(self.request("/prescribe", body, **headers) for body in bodies))

        return self.runner.run(gathered())


def send(path, body, token="secret"):
    connection = HTTPConnection("127.0.0.1", 8000, timeout=60)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), {"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    return response.status, response.read().decode() if path == "/metrics" else json.load(response)


if __name__ == "__main__":
    command = [sys.executable, "-m", "pnn_dist", "serve", *sys.argv[1:]]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | {"PNN_TOKEN": "secret"}
    ) as server:
        try:
            assert server.stdout.readline().startswith("Serving")
            print(json.dumps([send(*request) for request in json.load(sys.stdin)]))
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()
    sys.exit(server.returncode)
