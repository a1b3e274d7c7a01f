#!/usr/bin/env python3
"""Runs a jaxbert command on Cloud TPU, through preemptions, and then deletes the slice.

launch/tpu.py run NAME --zone ZONE --type v5e-256 --spot -- pretrain roberta/base --data gs://... --out gs://...
launch/tpu.py status|logs|delete NAME --zone ZONE
"""

import argparse
import dataclasses
import hashlib
import itertools
import re
import shlex
import signal
import sys
import tempfile
from pathlib import Path

from checkout import check_command, copy_checkout, pack
from gcloud import Gcloud, LaunchError, TemporaryError, make_ssh_key_usable, say
from job import WORKER, Job
from rental import DISK_FOLDER, Rental
from slices import OWNER_LABEL, Description, Slices

_JOB_LABEL = "jaxbert-job"
_RUNTIMES = {
    "v4": "tpu-ubuntu2204-base",
    "v5litepod": "v2-alpha-tpuv5-lite",
    "v5p": "v2-alpha-tpuv5",
    "v6e": "v2-alpha-tpuv6e",
}
_ROUTE_FLAGS = {"external": (), "internal": ("--internal-ip",), "iap": ("--tunnel-through-iap",)}
_FREE_GB = 90  # at most, of a worker's boot disk of 100 GB
_TRAINING_COMMANDS = ("pretrain", "finetune", "distill", "glue", "compare")


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("name", help="the name of the queued resource")
    common.add_argument("--zone", required=True, help="one zone, or several with commas, which are tried in turn")
    common.add_argument("--project", help="default: gcloud's")
    common.add_argument(
        "--connect",
        choices=_ROUTE_FLAGS,
        default="external",
        help="reach the workers by external addresses (default), from inside their network, or through IAP tunnels",
    )
    common.add_argument("--alpha", action="store_true", help="use gcloud's alpha track, as --connect iap also does")
    common.add_argument("--poll-seconds", type=float, default=60, help="time between two status checks (default: 60)")
    common.add_argument("--dry-run", action="store_true", help="print the gcloud commands, and run none")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    verbs = parser.add_subparsers(dest="verb", required=True)
    run = verbs.add_parser("run", parents=[common], help="run what follows --, or take over watching it")
    run.add_argument("--type", required=True, help="such as v5e-256 or v4-64; 2xv5e-256 for two slices")
    run.add_argument("--spot", action="store_true", help="rent a cheaper slice, which may be taken away")
    run.add_argument("--runtime-version", help="default: the usual one for the chip")
    run.add_argument("--create-flag", action="append", default=[], help="for gcloud, as in --create-flag=--reserved")
    run.add_argument("--disk", help=f"a disk in each zone, which every worker mounts read-only at {DISK_FOLDER}")
    run.add_argument("--env", action="append", default=[], metavar="NAME=VALUE", help="a variable for the workers")
    run.add_argument("--retries", type=int, default=3, help="restarts after crashes in a row (default: 3)")
    run.add_argument("--keep", action="store_true", help="do not delete the slice at the end")
    run.add_argument("--no-check", action="store_true", help="do not have jaxbert check the command on this machine")
    verbs.add_parser("status", parents=[common], help="show the state of the slice and of each worker")
    logs = verbs.add_parser("logs", parents=[common], help="show the end of each worker's log")
    logs.add_argument("--lines", type=int, default=40, help="how many lines of each (default: 40)")
    verbs.add_parser("delete", parents=[common], help="let the run save, and delete the slice")
    return parser


def _run(zones: list[Slices], options: argparse.Namespace, arguments: list[str]) -> None:
    """Checks all that it can first, since the next chance is after the queue, on a slice that is being paid for."""
    gcloud = zones[0].gcloud
    count, create_flags = _request(options)
    bucket = _output_bucket(arguments)
    if wrong := [entry for entry in options.env if not re.match(r"[A-Za-z_]\w*=", entry)]:
        raise LaunchError(f"--env {wrong[0]} is not NAME=VALUE.")
    with tempfile.TemporaryDirectory() as scratch:
        copy_checkout(copy := Path(scratch) / "checkout")  # once, so that later edits never reach a run in progress
        archive = pack(copy)
        if not options.no_check:
            check_command(copy, _facts_about_workers(options), arguments, options.env)
        if bucket and (days := gcloud.soft_delete_days(bucket)):
            say(
                f"Warning: {bucket} bills every deleted checkpoint for {days:g} more days, which can add up to "
                f"terabytes. To end that: gcloud storage buckets update {bucket} --clear-soft-delete"
            )
        command = hashlib.sha256(repr((count, create_flags, arguments)).encode()).hexdigest()[:16]
        labels = {_JOB_LABEL: command, OWNER_LABEL: gcloud.account_label}
        zones = [dataclasses.replace(slices, count=count) for slices in zones]
        rental = Rental(zones, labels, create_flags, options.disk, options.poll_seconds)
        job = Job(rental, archive, arguments, options.env, options.retries, options.keep)
        if options.dry_run:
            job.rehearse()
            say("That was a dry run: nothing was rented or run.")
            return
        make_ssh_key_usable()
        try:
            job.run()
        finally:
            if rental.may_exist:
                _warn_of_unattended(rental.slices)


def _request(options: argparse.Namespace) -> tuple[int, list[str]]:
    """Returns the number of slices, and gcloud's flags for creating them."""
    found = re.fullmatch(r"(?:([1-9]\d*)x)?(v\w+)-(\d+)", options.type.replace("v5e", "v5litepod"))
    runtime = options.runtime_version or (found and _RUNTIMES.get(found[2]))
    if not (found and runtime):
        raise LaunchError(
            f"Unknown --type {options.type}. Use v4, v5e, v5p or v6e, as in v5e-256; or --runtime-version."
        )
    if not re.fullmatch(r"[a-z]([-a-z0-9]{0,55}[a-z0-9])?", options.name):
        raise LaunchError(f"{options.name} cannot name a slice. Use small letters, digits and hyphens.")
    flags = [f"--accelerator-type={found[2]}-{found[3]}", f"--runtime-version={runtime}"]
    if options.spot:
        flags.append("--spot")
    if options.connect != "external":
        flags.append("--internal-ips")
    return int(found[1] or 1), flags + options.create_flag


def _facts_about_workers(options: argparse.Namespace) -> list[str]:
    """Returns the options of check.py."""
    facts = [f"--hardware={options.type}"]
    if options.disk:
        facts.append(f"--mounted={DISK_FOLDER}")
    if not any(entry.startswith("JAXBERT_CACHE=") for entry in options.env):
        facts.append(f"--cache-gb={_FREE_GB}")
    return facts


def _output_bucket(arguments: list[str]) -> str | None:
    """Returns the bucket that a training command writes to, or None for a command that writes nothing."""
    if not arguments or arguments[0] not in (*_TRAINING_COMMANDS, "evaluate", "predict"):
        raise LaunchError("End with -- and jaxbert's arguments, as in: -- pretrain roberta/base --data ... --out ...")
    if arguments[0] not in _TRAINING_COMMANDS:
        return None
    flags = dict(itertools.pairwise(arguments)) | dict(word.partition("=")[::2] for word in arguments if "=" in word)
    if not (bucket := re.match(r"gs://[^/]+", flags.get("--out", ""))):
        raise LaunchError("--out must be in a bucket (gs://), since a worker's disk goes with its slice.")
    return bucket[0]


def _find(zones: list[Slices]) -> tuple[Slices, Description | None]:
    """Returns the queued resource from the first zone that has it. In a dry run it has no description."""
    for slices in zones:
        if found := slices.describe():
            return dataclasses.replace(slices, count=found.slices), found
    if zones[0].gcloud.dry_run:
        return zones[0], None
    raise LaunchError(f"There is no queued resource {zones[0].name} in {' or '.join(one.zone for one in zones)}.")


def _show(zones: list[Slices], options: argparse.Namespace) -> None:
    slices, found = _find(zones)
    is_active = found is None or found.state == "ACTIVE"
    if found and (options.verb == "status" or not is_active):
        print(f"{slices.name} is {found.state}. {found.failure}".strip())
    if is_active:
        question = "status" if options.verb == "status" else f"logs {options.lines}"
        print(slices.run_where_possible(f"{WORKER} {question}"), end="")


def _delete(zones: list[Slices], poll_seconds: float) -> None:
    slices, found = _find(zones)
    if found and found.labels.get(OWNER_LABEL) != slices.gcloud.account_label:
        raise LaunchError(f"{slices.name} was not created by this launcher for your account, so it is left alone.")
    try:
        if found is None or found.state == "ACTIVE":
            slices.run_where_possible(f"{WORKER} stop")
        if found:
            slices.delete(found.labels, poll_seconds)
        else:
            slices.request_deletion()
    except BaseException:
        _warn_of_unattended(slices)
        raise


def _warn_of_unattended(slices: Slices) -> None:
    delete = ["launch/tpu.py", "delete", slices.name, "--zone", slices.zone]
    if slices.gcloud.project:
        delete += ["--project", slices.gcloud.project]
    say(
        f"Warning: {slices.name} is still in {slices.zone}, and nothing is watching it. It is paid for from its "
        f"arrival until you delete it: {shlex.join(delete)}"
    )


def main(words: list[str]) -> int:
    """Runs the command line, and returns the exit code: 2 if the same command would fail again, and 1 if it may not."""
    end = words.index("--") if "--" in words else len(words)
    options = _parser().parse_args(words[:end])
    gcloud = Gcloud(options.project, options.alpha or options.connect == "iap", options.dry_run)
    names = dict.fromkeys(zone.strip() for zone in options.zone.split(","))
    zones = [Slices(gcloud, options.name, zone, route_flags=_ROUTE_FLAGS[options.connect]) for zone in names]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closed terminal must not leave the slice unattended
    try:
        if options.verb == "run":
            _run(zones, options, words[end + 1 :])
        elif options.verb == "delete":
            _delete(zones, options.poll_seconds)
        else:
            _show(zones, options)
    except LaunchError as error:
        say(f"Error: {error}")
        return 1 if isinstance(error, TemporaryError) else 2
    except KeyboardInterrupt:
        say("Interrupted. The same command again carries on.")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
