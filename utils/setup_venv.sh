# shellcheck shell=bash
# Makes the project's virtual environment, once, and puts it first on PATH.
#
#   . utils/setup_venv.sh EXTRA[,EXTRA...]    # extras of setup.cfg; `plot` is always installed
#
# ESPSCHED_VENV moves the environment; PYTHON chooses the interpreter that makes it.
# If that interpreter has a torch that is new enough, the environment uses it.

espsched_setup_venv() {
    local root venv extra stamp torch
    root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd) || return
    venv=${ESPSCHED_VENV:-$root/.venv}

    if [ ! -x "$venv/bin/pip" ]; then
        echo "Making a virtual environment in $venv" >&2
        "${PYTHON:-python3}" -m venv "$venv" || return
        "${PYTHON:-python3}" "$root/utils/choose_torch.py" "$1" --share-with "$venv" || return
    fi
    for extra in plot "$1"; do
        stamp=$venv/.installed-$extra
        if ! cmp -s "$root/setup.cfg" "$stamp"; then
            torch=$("$venv/bin/python" "$root/utils/choose_torch.py" "$1") || return
            echo "Installing espsched[$extra]" >&2
            "$venv/bin/python" -m pip install -qq "$torch" || return
            (cd "$root" && "$venv/bin/python" -m pip install -qq "$torch" -e ".[$extra]") || return
            cp "$root/setup.cfg" "$stamp"
        fi
    done
    export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}

espsched_setup_venv "$1"
