"""One jaxbert command on Cloud TPU, from the request for a slice to its deletion."""

import hashlib
import re
import shlex
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from slices import OWNER_LABEL, Description, GcloudError, LaunchError, Slices, say

_COPY = "jaxbert-checkout"  # in each worker's home folder
WORKER = f"bash {_COPY}/launch/worker.sh"
_JOB_LABEL = "jaxbert-job"
_CHECKOUT = Path(__file__).resolve().parents[1]
_MOST_BYTES = 200 * 2**20
_GONE = ("SUSPENDING", "SUSPENDED")
_NODE_GONE = ("PREEMPTED", "TERMINATED")
_MISTAKE = 2  # jaxbert's exit code for it
_LAUNCHED = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())  # no later library is installed after a preemption
_TRIES = 10
_HEALTHY_SECONDS = 3600  # after which earlier failures are forgiven


class NotOurs(LaunchError):
    """There is nothing left for this job to delete."""


class Preempted(Exception):
    pass


@dataclass
class Job:
    slices: Slices
    count: int
    create_flags: list[str]
    arguments: list[str]
    environment: list[str]
    retries: int
    poll_seconds: float
    keep: bool

    def run(self) -> int:
        """Returns the run's exit code. The same call again takes over a job that is already going."""
        found = self._described()
        with tempfile.TemporaryDirectory() as scratch:
            archive = _pack(Path(scratch))  # once, so that later edits never reach a run in progress
            if not found:
                self._create()
            try:
                code = self._see_through(archive)
            except NotOurs:
                raise
            except LaunchError:
                self._release()
                raise
        self._release()
        return code

    def _see_through(self, archive: Path) -> int:
        failures = 0
        while True:
            try:
                self._await_slices()
                began = time.monotonic()
                code, failure = self._attempt(archive)
                if code == 0:
                    return 0
                time.sleep(self.poll_seconds)  # the cloud may be slow to say that a preemption was the cause
                self._await_slices()
            except Preempted:
                say("The slice was taken away. Asking for another.")
                self._insisting(self._delete)
                self._insisting(self._create)
                continue
            if code == _MISTAKE:
                say("The command was refused, and would be again.")
                return code
            failures = 1 + failures * (time.monotonic() - began < _HEALTHY_SECONDS)
            if failures > self.retries:
                raise LaunchError(f"Giving up after {failures} failures in a row. {failure}")
            say(f"{failure}\nTrying again ({failures} of {self.retries}).")

    def _attempt(self, archive: Path) -> tuple[int, str]:
        """An exit code for the whole job, and what went wrong."""
        try:
            codes = self._watch(self._start(archive))
            if not any(codes):
                say(self.slices.run(self.count, f"{WORKER} logs 5") + "The run has finished.")
                print(self.slices.run(self.count, f"{WORKER} output"), end="", flush=True)
                return 0, ""
            ends = self.slices.run(self.count, f"{WORKER} stop")
            say(self.slices.run(self.count, f"{WORKER} logs 15"))
        except GcloudError as error:
            return 1, str(error)
        is_mistake = re.search(rf"exited {_MISTAKE}\b", ends)
        return _MISTAKE if is_mistake else 1, f"The workers' exit codes were {sorted(set(codes))}."

    def _labels(self) -> dict[str, str]:
        command = repr((self.count, self.create_flags, self.arguments))
        return {_JOB_LABEL: hashlib.sha256(command.encode()).hexdigest()[:16], OWNER_LABEL: self.slices.owner}

    def _described(self) -> Description | None:
        """Checked each time, since the name may have passed to another job."""
        found = self.slices.describe()
        if found and not self._labels().items() <= found.labels.items():
            raise NotOurs(f"{self.slices.name} exists, and is not this command's. Choose another name, or delete it.")
        return found

    def _create(self) -> None:
        if self.slices.dry_run or not self._described():
            say(f"Asking for {self.slices.name}.")
            self.slices.create(self.count, self._labels(), self.create_flags)

    def _delete(self) -> None:
        if self.slices.dry_run or self._described():
            self.slices.delete()

    def _await_slices(self) -> None:
        """That may take days, in which this machine is sure to be offline now and then."""
        shown = None
        while True:
            try:
                state = self._state()
            except GcloudError as error:
                state = f"out of reach. {error}"
            if state == "ACTIVE":
                return
            if state != shown:
                say(f"{self.slices.name} is {state}")
            shown = state
            time.sleep(self.poll_seconds)

    def _state(self) -> str:
        if self.slices.dry_run:
            return "ACTIVE"
        found = self._described()
        if found is None or found.state == "DELETING" or (found.state in _GONE and found.is_users_wish):
            raise NotOurs(f"{self.slices.name} has been deleted, so the run is over. The same command resumes it.")
        if found.state == "FAILED":
            raise LaunchError(f"The request for {self.slices.name} failed: {found.reason}")
        # A node knows of its end before the queued resource does.
        nodes = self.slices.describe_nodes(self.count) if found.state == "ACTIVE" else []
        if found.state in _GONE or any(node.get("state") in _NODE_GONE for node in nodes):
            raise Preempted
        return next((node["state"] for node in nodes if node.get("state") != "READY"), found.state)

    def _start(self, archive: Path) -> int:
        """Returns the number of workers. All install before any starts, since they wait only minutes for each other."""
        workers = sum(len(node.get("networkEndpoints", ())) for node in self.slices.describe_nodes(self.count))
        if "running" in self._statuses():
            say("The run is already going.")
            return workers
        say(f"Installing on {workers or 'the'} workers.")
        self.slices.copy(self.count, str(archive))
        environment = shlex.join(["env", "JAX_PLATFORMS=tpu,cpu", f"UV_EXCLUDE_NEWER={_LAUNCHED}", *self.environment])
        unpack = f"rm -rf {_COPY} && mkdir {_COPY} && tar -xzf {archive.name} -C {_COPY}"
        if self.slices.run(self.count, f"{unpack} && {environment} {WORKER} install").count("jaxbert-worker") < workers:
            raise GcloudError("Not every worker could install jaxbert.")
        self.slices.run(
            self.count, f"cd {_COPY} && {environment} bash launch/worker.sh start {shlex.join(self.arguments)}"
        )
        say(f"Started. To follow it: launch/tpu.py logs {self.slices.name} --zone {self.slices.zone}")
        return workers

    def _statuses(self) -> list[str]:
        printed = self.slices.run(
            self.count, f"if test -d {_COPY}; then {WORKER} status; else echo jaxbert-worker absent; fi"
        )
        return re.findall(r"jaxbert-worker (running|absent|exited \d+)", printed)

    def _watch(self, workers: int) -> list[int]:
        """Until all have succeeded or one has failed. Returns the exit codes so far."""
        while True:
            try:
                self._state()
                ended = [status for status in self._statuses() if status != "running"]
            except GcloudError as error:  # the run may well be fine, and only this machine cut off
                say(str(error))
            else:
                codes = [1 if status == "absent" else int(status.split()[1]) for status in ended]
                if any(codes) or len(codes) == workers:
                    return codes
            time.sleep(self.poll_seconds)

    def _insisting(self, action: Callable[[], None]) -> None:
        """A slice cannot be deleted while it changes state, nor its name used again at once."""
        for _ in range(_TRIES - 1):
            try:
                return action()
            except GcloudError as error:
                say(str(error))
                time.sleep(self.poll_seconds)
        action()

    def _release(self) -> None:
        if self.keep:
            say(f"{self.slices.name} is kept, and is paid for until you delete it.")
        else:
            self._insisting(self._delete)


def _pack(folder: Path) -> Path:
    """The checkout's files as they are now, but for those that git ignores."""
    listing = ["git", "-C", str(_CHECKOUT), "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(listing, capture_output=True, text=True)
    if listed.returncode:
        raise LaunchError(f"{_CHECKOUT} is not a git checkout, so it is not clear which files the workers need.")
    files = [_CHECKOUT / name for name in listed.stdout.split("\0") if (_CHECKOUT / name).is_file()]
    if sum(file.stat().st_size for file in files) > _MOST_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise LaunchError(f"The checkout is over the limit of 200 MiB. Move data such as {largest} out, or ignore it.")
    with tarfile.open(archive := folder / "jaxbert.tar.gz", "w:gz", dereference=True) as packed:
        for file in files:
            packed.add(file, file.relative_to(_CHECKOUT))
    return archive
