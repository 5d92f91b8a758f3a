# shellcheck shell=bash disable=SC2154
# What run.sh needs beside its stages.

# check_number FLAG VALUE LEAST MOST
check_number() {
    if [[ ! $2 =~ ^(0|[1-9][0-9]{0,5})$ ]] || [ "$2" -lt "$3" ] || [ "$2" -gt "$4" ]; then
        echo "$0: $1 must be a whole number from $3 to $4, not '$2'." >&2
        exit 2
    fi
}

# begins STAGE TITLE: whether that stage is to run.
begins() {
    [ "$stage" -le "$1" ] && [ "$stop_stage" -ge "$1" ] && echo "Stage $1: $2" >&2
}

# in_recipe WORD: conf/FILE and local/FILE mean the recipe's own, unless the user's directory has
# them. The word may also be --flag=local/FILE or KEY=local/FILE:Class.
in_recipe() {
    local pattern='^(.*[=,+])?((conf|local)/[^:]+)(.*)$'
    if [[ $1 =~ $pattern && ! -e ${BASH_REMATCH[2]} && -e $recipe/${BASH_REMATCH[2]} ]]; then
        printf %s "${BASH_REMATCH[1]}$recipe/${BASH_REMATCH[2]}${BASH_REMATCH[4]}"
    else
        printf %s "$1"
    fi
}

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
