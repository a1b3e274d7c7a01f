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

from slices import OWNER_LABEL, GcloudError, LaunchError, Slices, owner, say

_COPY = "jaxbert-checkout"  # in each worker's home folder
WORKER = f"bash {_COPY}/launch/worker.sh"
_JOB_LABEL = "jaxbert-job"
_CHECKOUT = Path(__file__).resolve().parents[1]
_MOST_BYTES = 200 * 2**20
_GONE = ("SUSPENDING", "SUSPENDED", "DELETING")
_MISTAKE, _STOPPED = 2, 143  # exit codes
_SILENT_POLLS = 10
_HEALTHY_SECONDS = 3600  # after which earlier failures are forgiven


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
        found = self.slices.describe()
        if found and (found.labels.get(OWNER_LABEL), found.labels.get(_JOB_LABEL)) != (owner(), self._label()):
            raise LaunchError(
                f"{self.slices.name} exists, and is not this command's. Choose another name, or delete it."
            )
        with tempfile.TemporaryDirectory() as scratch:
            archive = _pack(Path(scratch))  # once, so that later edits never reach a run in progress
            if not found:
                self._create()
            try:
                code = self._see_through(archive)
            except LaunchError:
                self._release()
                raise
        self._release()
        return code

    def _see_through(self, archive: Path) -> int:
        failures = 0
        while True:
            began = time.monotonic()
            try:
                self._await_slices()
                began = time.monotonic()
                codes = self._watch(self._start(archive))
                if not any(codes):
                    say(self.slices.run(self.count, f"{WORKER} logs 5") + "The run has finished.")
                    return 0
                ends = self.slices.run(self.count, f"{WORKER} stop")
                say(self.slices.run(self.count, f"{WORKER} logs 15"))
                if re.search(rf"exited {_MISTAKE}\b", ends):
                    say("The command was refused, and would be again.")
                    return _MISTAKE
                if _STOPPED in codes:
                    say("The run was told to stop, and has saved. Resuming it.")
                    continue
                failure = f"The workers' exit codes were {sorted(set(codes))}."
            except Preempted:
                say("The slice was taken away. Asking for another.")
                self._insisting(self.slices.delete)
                self._insisting(self._create)
                continue
            except GcloudError as error:
                time.sleep(self.poll_seconds)
                if self._is_gone():
                    continue
                failure = str(error)
            failures = 1 + failures * (time.monotonic() - began < _HEALTHY_SECONDS)
            if failures > self.retries:
                raise LaunchError(f"Giving up after {failures} failures in a row. {failure}")
            say(f"{failure}\nTrying again ({failures} of {self.retries}).")

    def _label(self) -> str:
        return hashlib.sha256(repr((self.count, self.create_flags, self.arguments)).encode()).hexdigest()[:16]

    def _create(self) -> None:
        say(f"Asking for {self.slices.name}.")
        self.slices.create(self.count, {_JOB_LABEL: self._label()}, self.create_flags)

    def _await_slices(self) -> None:
        """That may take days, in which this machine is sure to be offline now and then."""
        shown = None
        while not self.slices.dry_run:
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
        found = self.slices.describe()
        if found is None or found.state == "DELETING":
            raise LaunchError(f"{self.slices.name} has been deleted, so the run is over. The same command resumes it.")
        if found.state == "FAILED":
            raise LaunchError(f"The request for {self.slices.name} failed: {found.reason}")
        if found.state in _GONE:
            raise Preempted
        return found.state

    def _is_gone(self) -> bool:
        try:
            found = self.slices.describe()
        except GcloudError:
            return False
        return found is None or found.state in _GONE

    def _start(self, archive: Path) -> int:
        """Returns the number of workers. All install before any starts, since they wait only minutes for each other."""
        workers = self.slices.count_workers(self.count)
        if "running" in self._statuses():
            say("The run is already going.")
            return workers
        say(f"Installing on {workers or 'the'} workers.")
        self.slices.copy(self.count, str(archive))
        environment = shlex.join(["env", "JAX_PLATFORMS=tpu,cpu", *self.environment])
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
        silent = 0
        while True:
            is_cloud_in_reach = False
            try:
                is_cloud_in_reach = self.slices.dry_run or bool(self._state())
                ended = [status for status in self._statuses() if status != "running"]
            except GcloudError as error:
                say(str(error))
                silent += is_cloud_in_reach  # if it is this machine that is offline, the run may be fine
                if silent >= _SILENT_POLLS:
                    raise Preempted from None
            else:
                silent, codes = 0, [1 if status == "absent" else int(status.split()[1]) for status in ended]
                if any(codes) or len(codes) == workers:
                    return codes
            time.sleep(self.poll_seconds)

    def _insisting(self, action: Callable[[], None]) -> None:
        """A slice cannot be deleted while it changes state, nor its name used again at once."""
        for _ in range(_SILENT_POLLS - 1):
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
            self._insisting(self.slices.delete)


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
