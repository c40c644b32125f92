"""A small client: `python serve/client.py URL [ROWS.json]`. Without rows, it sends the server's own example.

It needs only `requests`, and sends the secret in PNN_TOKEN if there is one.
"""

import base64
import json
import os
import sys
from pathlib import Path
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry


class Client:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url, self.session = url.rstrip("/"), requests.Session()
        # Prescribing changes nothing, so a request that met a full queue or a dying replica is safe to repeat.
        retry = Retry(5, allowed_methods=None, status_forcelist=[500, 502, 503], backoff_factor=0.2)
        self.session.mount(self.url, HTTPAdapter(max_retries=retry))
        self.session.headers.update({"Authorization": f"Bearer {token}"} if token else {})

    def _ask(self, method: str, path: str, **options: Any) -> Any:
        response = self.session.request(method, self.url + path, timeout=60, **options)
        if not response.ok:
            raise requests.HTTPError(f"{response.status_code}: {response.text}", response=response)
        return response.json()

    def example(self) -> list[dict[str, Any]]:
        body = self._ask("GET", "/openapi.json")["paths"]["/prescribe"]["post"]["requestBody"]
        return body["content"]["application/json"]["example"]["rows"]

    def prescribe(self, rows: list[dict[str, Any]], *, rule: bool = False) -> dict[str, Any]:
        """An image is its bytes."""
        rows = [{k: base64.b64encode(v).decode() if isinstance(v, bytes) else v for k, v in r.items()} for r in rows]
        return self._ask("POST", "/prescribe", json={"rows": rows}, params={"rule": rule})


if __name__ == "__main__":
    client = Client(sys.argv[1], os.environ.get("PNN_TOKEN"))
    rows = json.loads(Path(sys.argv[2]).read_bytes()) if sys.argv[2:] else client.example()
    print(json.dumps(client.prescribe(rows, rule=True), indent=2))
