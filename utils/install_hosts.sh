#!/usr/bin/env bash
# Install the host frameworks that the tests run, into the active virtual environment, once.
#
# These hosts pin other versions of torch, transformers and setuptools than ours. So nothing is
# resolved: each comes with --no-deps, and with just the packages that it really imports.
set -euo pipefail

venv=$(python -c 'import sys; print(sys.prefix if sys.prefix != sys.base_prefix else "")')
if [ -z "${venv}" ]; then
    echo "$0: no virtual environment is active; run '. utils/setup_venv.sh plot' first." >&2
    exit 2
fi

hosts=${venv}/hosts
stamp=${hosts}/installed
version=$(cksum <"$0")
if [ -f "${stamp}" ] && [ "$(cat "${stamp}")" = "${version}" ]; then
    exit 0
fi

install() {
    python -m pip install -qq --disable-pip-version-check --no-deps "$@"
}

echo "Installing ESPnet, ColossalAI, Paddle and timm into ${venv}" >&2
rm -rf "${hosts}"
mkdir -p "${hosts}"

install timm==1.0.32 \
    espnet==202511 typeguard==4.7.0 \
    paddlepaddle==3.3.1 opt_einsum==3.3.0 httpx==0.29.0 httpcore==1.0.9 certifi

# transformers imports peft, scipy and soundfile wherever it finds them. They stay in folders of
# their own, which only the tests of that one host put on PYTHONPATH.
install --target "${hosts}/espnet" \
    humanfriendly==10.1 h5py==3.16.0 kaldiio==2.18.1 scipy==1.17.1 sentencepiece==0.2.3 \
    soundfile==0.14.0 cffi==2.1.1 pycparser==3.12 torch_complex==0.4.4

install --target "${hosts}/colossalai" --use-pep517 \
    colossalai==0.5.0 peft==0.22.0 galore_torch==1.0 bitsandbytes==0.50.2 einops==0.8.2

echo "${version}" >"${stamp}"
