#!/usr/bin/env bash
# Runs jaxbert on one machine of a job. launch/tpu.py calls it on every worker, and it works by itself too.
#
#   worker.sh install          this checkout, into an environment of its own
#   worker.sh run ARGS...      `jaxbert ARGS...` in the foreground, as a container or a service wants it
#   worker.sh start ARGS...    the same in the background, where it outlives the SSH connection
#   worker.sh status           absent, running, or exited with its code
#   worker.sh logs [LINES]
#   worker.sh output           what the run printed as its result
#   worker.sh stop             saves, and waits for the run to end
set -euo pipefail

script=$(realpath "$0")
checkout=$(dirname "$(dirname "$script")")
state=${JAXBERT_HOME:-$HOME/.jaxbert}
python=$state/venv/bin/python
mkdir -p "$state"

install() {
    # A TPU machine's own Python is too old, and uv fetches another.
    PATH=$PATH:$HOME/.local/bin
    command -v uv >/dev/null || python3 -m pip install --quiet --user uv
    [[ -x $python ]] || uv venv --quiet --python "${JAXBERT_PYTHON:-3.12}" "$state/venv"
    uv pip install --quiet --python "$python" --editable "${checkout}[${JAXBERT_EXTRAS:-tpu,tfds}]"
    echo "jaxbert-worker installed"
}

# The run holds this lock until it ends, however it ends.
is_running() { ! flock --shared --nonblock "$state/lock" true; }

start() {
    exec 9>"$state/lock"
    if flock --wait 1 9; then
        rm -f "$state/exit-code" "$state/pid"
        setsid --fork bash "$script" supervise "$@" </dev/null >>"$state/log" 2>&1
    fi
    echo "jaxbert-worker running"
}

supervise() {
    local code=0
    echo "--- $(date --utc +%FT%TZ) on $(hostname)"
    "$python" -m jaxbert "$@" >"$state/output" 9>&- &
    echo $! >"$state/pid"
    trap '' TERM HUP # a shutdown signals the run itself, and its exit code should still be kept
    wait $! || code=$?
    echo "$code" >"$state/exit-code"
}

status() {
    if is_running; then
        echo "jaxbert-worker running"
    elif [[ -f $state/exit-code ]]; then
        echo "jaxbert-worker exited $(<"$state/exit-code")"
    else
        echo "jaxbert-worker absent"
    fi
}

stop() {
    local signal
    for signal in TERM KILL; do
        if is_running && [[ -s $state/pid ]]; then
            kill -s "$signal" "$(<"$state/pid")" 2>/dev/null || true
        fi
        if flock --shared --wait 120 "$state/lock" true; then break; fi
    done
    status
}

command=${1:-}
shift || true
case $command in
    install | start | supervise | status | stop) "$command" "$@" ;;
    run) exec "$python" -m jaxbert "$@" ;;
    output) cat "$state/output" ;;
    logs) [[ ! -f $state/log ]] || tail --lines "${1:-40}" "$state/log" ;;
    *) sed -n '2,10s/^# \?//p' "$script" >&2 && exit 2 ;;
esac
