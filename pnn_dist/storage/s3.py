"""What S3 needs beside `pyarrow.fs`: a check of access, and a lock. Credentials come from the AWS chain."""

import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import boto3
import pyarrow.fs as pafs
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

from pnn_dist.errors import InputError

ATTEMPTS = 12  # with growing pauses, which outlast an interruption of a minute or so
BEAT, STALE = 2, 15  # seconds between renewals of a lease, and without one after which it is free


@cache
def _client(attempts: int = ATTEMPTS) -> Any:
    return boto3.client("s3", config=Config(connect_timeout=5, retries={"mode": "standard", "max_attempts": attempts}))


def _split(path: str) -> tuple[str, str]:
    bucket, _, key = path.removeprefix("s3://").partition("/")
    return bucket, key


@cache
def filesystem(bucket: str) -> pafs.FileSystem:
    """At the endpoint that boto3 finds in the environment or the profile, so that both talk to the same server."""
    found, retries = _client().meta, pafs.AwsStandardS3RetryStrategy(ATTEMPTS)
    if re.fullmatch(r"https://s3(\.[\w-]+)?\.amazonaws\.com", found.endpoint_url):
        return pafs.S3FileSystem(region=pafs.resolve_s3_region(bucket), retry_strategy=retries)
    return pafs.S3FileSystem(endpoint_override=found.endpoint_url, region=found.region_name, retry_strategy=retries)


@contextmanager
def _needing(permission: str, path: str) -> Iterator[None]:
    try:
        yield
    except NoCredentialsError:
        raise InputError(
            f"There are no AWS credentials for {path}. Set AWS_PROFILE or the access keys, or give the machine a role."
        ) from None
    except ClientError as error:
        code = error.response["Error"]["Code"]
        causes = dict.fromkeys(("AccessDenied", "403"), f"the credentials lack the permission {permission}")
        causes["NoSuchBucket"] = f"there is no bucket {_split(path)[0]!r}"
        raise InputError(f"Cannot use {path}: {causes.get(code, f'S3 answers {code}')}.") from None
    except BotoCoreError as error:
        raise InputError(f"Cannot use {path}: {error}") from None


def check_access(path: str, *, write: bool) -> None:
    """Try each request that the work will make."""
    bucket, key = _split(path)
    with _needing("s3:ListBucket", path):
        client = _client(1)
        listed = client.list_objects_v2(Bucket=bucket, Prefix=re.split(r"[*?\[]", key)[0], MaxKeys=1)
    for found in listed.get("Contents", []):
        with _needing("s3:GetObject", path):
            client.head_object(Bucket=bucket, Key=found["Key"])
    if write:
        probe = {"Bucket": bucket, "Key": f"{key}/.{uuid.uuid4().hex}.draft".lstrip("/")}
        for action, request in (
            ("Put", client.put_object),
            ("Get", client.get_object),
            ("Delete", client.delete_object),
        ):
            with _needing(f"s3:{action}Object", path):
                request(**probe)


class Lease:
    """A lock that its holder keeps rewriting, by conditional writes. One that stops changing is free to take."""

    def __init__(self, path: str) -> None:
        self.path, self.place = path, dict(zip(("Bucket", "Key"), _split(path)))
        self.owner, self.mutex, self.released = uuid.uuid4().hex, threading.Lock(), threading.Event()

    def _read(self) -> tuple[str, str] | None:
        """The holder and the version."""
        with suppress(_client().exceptions.NoSuchKey):
            found = _client().get_object(**self.place)
            return found["Body"].read().decode().split()[0], found["ETag"]
        return None

    def _replace(self, seen: tuple[str, str] | None) -> bool:
        condition = {"IfMatch": seen[1]} if seen else {"IfNoneMatch": "*"}
        try:
            _client().put_object(**self.place, Body=f"{self.owner} {uuid.uuid4().hex}", **condition)
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] not in (404, 409, 412):
                raise
            return self._held() is not None  # a retried write that had gone through fails its own condition
        return True

    def _held(self) -> tuple[str, str] | None:
        return seen if (seen := self._read()) and seen[0] == self.owner else None

    def acquire(self) -> bool:
        with _needing("s3:PutObject", self.path):
            seen, deadline = self._read(), time.monotonic() + STALE
            while seen and time.monotonic() < deadline:
                time.sleep(0.5)
                if self._read() != seen:
                    seen = None  # it is alive or was released, so it can be had only if it is gone
            if taken := self._replace(seen):
                threading.Thread(target=self._keep, daemon=True).start()
            return taken

    def _keep(self) -> None:
        while not self.released.wait(BEAT):
            with suppress(InputError):  # the next commit renews it too, and reports
                self.renew()

    def renew(self) -> None:
        with self.mutex, _needing("s3:PutObject", self.path):
            if not ((seen := self._held()) and self._replace(seen)):
                raise InputError(f"Another command took over {self.path} while this one could not reach S3.")

    def release(self) -> None:
        self.released.set()
        with self.mutex, suppress(BotoCoreError, ClientError):  # it goes stale anyway
            if self._held():
                _client().delete_object(**self.place)
