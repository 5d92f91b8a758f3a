#!/usr/bin/env bash
# Is the forecast right? Trains two schedules, forecasts others, then trains those; see RESULTS.md.
set -euo pipefail
recipe=$(CDPATH='' cd "$(dirname "$0")" && pwd)
. "$recipe/path.sh"
exec python "$recipe/local/forecast.py" "$@"
