#!/usr/bin/env bash
# What wsd is for: train without fixing the length, extend the run, and branch off a cooldown.
#
#   wsd.sh [--length N] [--tag NAME] [FLAGS...]    # FLAGS go on to run.sh
set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

length=400  # updates in the first plan; the extended run has twice as many
tag=wsd     # the runs are exp/TAG and exp/TAG_cooldown

own_options="length tag"
. "$recipe/../../../utils/parse_options.sh"
. "$recipe/../../../utils/recipe_functions.sh"
check_number --length "$length" 8 999999

# Durations are in updates. One in percent would move when the run gets longer.
decay=$((length / 4))
stable_until=$((length - decay))
plan=(--optim-scheduler wsd --wsd-warmup $((length / 8)) --wsd-decay "$decay"
      --save-every "$decay" --keep 0 "$@")
branch_point=$recipe/exp/$tag/checkpoints/step-$stable_until.pt

if [ ! -e "$branch_point" ]; then
    echo "== Train, and stop before the decay begins" >&2
    "$recipe/run.sh" --stop-stage 2 "${plan[@]}" --tag "$tag" \
        --max-steps "$length" --stop-at "$stable_until"
fi

# Both plans have the same rate at this update, so the new one is taken up as it is.
echo "== Extend the run to twice the length" >&2
"$recipe/run.sh" "${plan[@]}" --tag "$tag" --max-steps $((2 * length))

echo "== Branch a cooldown from the earlier checkpoint into a new directory" >&2
"$recipe/run.sh" "${plan[@]}" --tag "${tag}_cooldown" --max-steps "$length" \
    --resume-from "$branch_point"
