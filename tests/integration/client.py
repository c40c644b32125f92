"""Start `pnn serve RUN`, send it the [path, body, token] requests on standard input, and print the answers."""

import json
import os
import signal
import subprocess
import sys
from http.client import HTTPConnection


def send(path, body, token="secret"):
    connection = HTTPConnection("127.0.0.1", 8000, timeout=60)
    connection.request("POST" if body else "GET", path, body and json.dumps(body), {"Authorization": f"Bearer {token}"})
    response = connection.getresponse()
    return response.status, json.load(response)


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
