import os

import pytest

from pnn_dist import InputError, storage
from pnn_dist.display.progress import Progress
from pnn_dist.storage import s3
from pnn_dist.storage.run import open_run
from tests.support import pnn


@pytest.mark.parametrize(
    ("variables", "out", "message"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "pnn", "no AWS credentials"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "pnn", "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "reader"}, "pnn", "lack the permission s3:PutObject"),
        ({}, "absent", "no bucket 'absent'"),
    ],
)
def test_what_is_missing_is_named_before_any_work(settings, variables, out, message):
    flags = ["--treatment", "arm", "--outcome", "y", "--maximize", "--out", f"s3://{out}/refused"]
    result = pnn("fit", settings["data"], *flags, env=os.environ | variables)
    assert result.returncode == 2 and message in result.stderr and "✓" not in result.stderr, result.stderr


@pytest.mark.usefixtures("s3")
def test_two_fits_cannot_share_a_folder_and_one_that_lost_it_commits_nothing(monkeypatch):
    def opened():
        return open_run("s3://pnn/contested", "fit", Progress())

    with opened(), pytest.raises(InputError, match="is writing"), opened():
        pass
    monkeypatch.setattr(s3, "BEAT", 1000)  # as if the first could not reach S3
    monkeypatch.setattr(s3, "STALE", 1)
    with opened() as first, opened() as second:
        with pytest.raises(InputError, match="took over"):
            first.stage("read", 0, lambda _: {"by": "first"})
        assert second.stage("read", 0, lambda _: {"by": "second"}).result["by"] == "second"
    assert not storage.exists("s3://pnn/contested/.lock")
