# shellcheck shell=bash
# Takes a script's own flags out of "$@", and leaves the others there for the trainer.
#
#   stage=1 stop_stage=4
#   own_options="stage stop_stage"
#   . utils/parse_options.sh    # --stop-stage 2, --stop_stage 2 and --stop-stage=2 set stop_stage

_others=()
while [ $# -gt 0 ]; do
    _name=${1%%=*}
    _name=${_name#--}
    _name=${_name//-/_}
    if [[ $1 != --* || $_name == *[!a-z_]* || " ${own_options:?} " != *" $_name "* ]]; then
        _others+=("$1")
    elif [[ $1 == *=* ]]; then
        printf -v "$_name" %s "${1#*=}"
    elif [[ $# -gt 1 && $2 != --* ]]; then
        printf -v "$_name" %s "$2"
        shift
    else
        echo "$0: $1 needs a value." >&2
        exit 2
    fi
    shift
done
set -- ${_others[@]+"${_others[@]}"}
unset _name _others
