#!/usr/bin/env bash
# Fine-tunes google-t5/t5-small through espsched's Seq2SeqTrainer.
#
#   run.sh [--stage N] [--stop-stage N] [--pairs FILE] [--tag NAME | --outdir DIR] [FLAGS...]
#
# Stages: 1 prepare the pairs, 2 fine-tune and score, 3 check the Trainer's log against the plan.
# Without --pairs, the task is to restore case and punctuation in sentences of Python's manual.
# FLAGS go on to local/finetune.py, and override conf/train.yaml.
set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

stage=1
stop_stage=3
pairs=       # a source and a target on each line: TSV, CSV or JSON Lines
held_out=96  # the most pairs to score on; never more than a tenth
tag=         # the run's name under exp/; by default it is made from the flags
outdir=      # the run's directory, in place of exp/TAG

own_options="stage stop_stage pairs held_out tag outdir"
. "$recipe/../../../utils/parse_options.sh"
. "$recipe/../../../utils/recipe_functions.sh"
check_number --stage "$stage" 0 3
check_number --stop-stage "$stop_stage" "$stage" 100
. "$recipe/path.sh"

tag=${tag:-train-$(printf '%s\n' "$pairs" "$held_out" "$@" | cksum | cut -d ' ' -f 1)}
outdir=${outdir:-$recipe/exp/$tag}
flags=(--outdir "$outdir" --config "$recipe/conf/train.yaml")
for word in "$@"; do
    flags+=("$(in_recipe "$word")")
done
if [[ " $* " == *" --help "* || " $* " == *" -h "* ]]; then
    sed -n '2,8s/^# \{0,1\}//p' "$0"
    echo
    exec python "$recipe/local/finetune.py" "${flags[@]}"
fi

if [ "$stage" -le 2 ] && [ -e "$outdir/scores.json" ]; then
    echo "$0: $outdir holds a finished run. Give another --tag or --outdir, or remove it." >&2
    exit 2
fi

if begins 1 "Prepare the pairs"; then
    python "$recipe/local/prepare_data.py" --outdir "$outdir/data" --held-out "$held_out" \
        ${pairs:+"--pairs=$pairs"}
fi

if begins 2 "Fine-tune in $outdir"; then
    python "$recipe/local/finetune.py" "${flags[@]}"
fi

if begins 3 "Check the Trainer's log against the plan"; then
    python -m espsched check "$outdir/trainer_state.json" --config "$outdir/config.yaml"
fi
