# shellcheck shell=bash

# launch PROCESSES ARGUMENTS...: run Python, under torchrun for more than one process.
launch() {
    local processes=$1 child status=0
    shift
    if [ "$processes" -gt 1 ]; then
        set -- "$(dirname "${BASH_SOURCE[0]}")/launch.py" "$processes" "$@"
    fi
    # Bash holds back a signal while a command runs in the foreground; the trainer must get it.
    python "$@" <&0 &
    child=$!
    trap 'kill -TERM "$child" 2>/dev/null || true' INT TERM
    while kill -0 "$child" 2>/dev/null; do
        wait "$child" || true  # a signal ends the wait, but the trainer is still saving
    done
    wait "$child" || status=$?
    trap - INT TERM
    return "$status"
}
