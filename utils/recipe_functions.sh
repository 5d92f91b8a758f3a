# shellcheck shell=bash disable=SC2154
# What the recipes' scripts share. They set `recipe`, their directory, and `stage` and `stop_stage`.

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
