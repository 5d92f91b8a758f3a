#!/usr/bin/env bash
# Trains a character-level language model on Python's manual.
#
#   run.sh [--stage N] [--stop-stage N] [--nproc N] [--tag NAME | --outdir DIR] [FLAGS...]
#
# Stages: 1 prepare the text, 2 train, 3 report perplexity and a sample, 4 draw the run.
# FLAGS go on to `espsched train`, and override conf/train.yaml.
# Other flags make another run under exp/. The same flags go on with the run that they began.
set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)

stage=1
stop_stage=4
nproc=1  # processes to train on: one for each GPU, or any number on the CPU
tag=     # the run's name under exp/; by default it is made from the flags
outdir=  # the run's directory, in place of exp/TAG

own_options="stage stop_stage nproc tag outdir"
. "$recipe/../../../utils/parse_options.sh"
. "$recipe/../../../utils/recipe_functions.sh"
. "$recipe/local/launch.sh"
check_number --stage "$stage" 0 4
check_number --stop-stage "$stop_stage" "$stage" 100
check_number --nproc "$nproc" 1 1024
. "$recipe/path.sh"

flags=(--config "$recipe/conf/train.yaml")
for word in "$@"; do
    flags+=("$(in_recipe "$word")")
done
if [[ " $* " == *" --help "* || " $* " == *" -h "* ]]; then
    sed -n '2,8s/^# \{0,1\}//p' "$0"
    echo
    exec python -m espsched train "${flags[@]}"
fi
outdir=${outdir:-$recipe/exp/${tag:-$(python "$recipe/local/name_run.py" "${flags[@]}")}}

if begins 1 "Prepare the text"; then
    python "$recipe/local/prepare_text.py" "$recipe/data"
fi

if begins 2 "Train in $outdir"; then
    # --resume starts afresh where nothing is saved, and leaves a finished run as it is.
    launch "$nproc" -m espsched train --resume --outdir "$outdir" \
        --config "$recipe/data/text.yaml" "${flags[@]}"
fi

if begins 3 "Report"; then
    python "$recipe/local/report.py" "$outdir"
fi

if begins 4 "Draw the planned rate, the used rate and the loss"; then
    python -m espsched plot --config "$outdir/config.yaml" --log "$outdir/log.jsonl" \
        -o "$outdir/run.png"
    echo "$outdir/run.png"
fi
