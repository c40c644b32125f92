"""Running a command as a Ray job."""

import asyncio
import shlex
import sys

from ray.job_submission import JobStatus, JobSubmissionClient

from pnn_dist.errors import InputError


def run_as_job(address: str, arguments: list[str]) -> None:
    """Submit `pnn ARGUMENTS` and follow its log. Its paths are the cluster's. Ctrl-C stops the job."""
    try:
        client = JobSubmissionClient(address)
    except OSError:
        raise InputError(f"No Ray dashboard answers at {address}.") from None
    job = client.submit_job(entrypoint=shlex.join(["python", "-m", "pnn_dist", *arguments, "--address", "auto"]))

    async def follow() -> None:
        async for text in client.tail_job_logs(job):
            sys.stdout.write(text)
        while not client.get_job_status(job).is_terminal():
            await asyncio.sleep(0.5)

    try:
        asyncio.run(follow())
    except KeyboardInterrupt:
        client.stop_job(job)
        raise
    if (ended := client.get_job_info(job)).status != JobStatus.SUCCEEDED:
        raise (InputError if ended.driver_exit_code == 2 else ChildProcessError)(
            f"The job {job} ended as {ended.status}. Its log is above."
        )
