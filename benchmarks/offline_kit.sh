#!/usr/bin/env bash
# Gathers into FOLDER what `benchmarks.gpu` and a short real run need on a GPU machine that has JAX but no network.
#
#   benchmarks/offline_kit.sh FOLDER [CORPUS]
#
# There, from the checkout: `. FOLDER/activate`, and then `python -m benchmarks.gpu`, or
# `python -m jaxbert pretrain roberta/fast --data FOLDER/data --out RUN`.
set -euo pipefail
kit=${1:?Name a folder for the kit.}

# These are the libraries that a machine with the usual JAX stack lacks.
python -m pip download --quiet --dest "$kit/wheels" --python-version "${KIT_PYTHON:-3.12}" --only-binary :all: --no-deps \
    pydantic "$(python -c 'import pydantic_core as c; print("pydantic-core==" + c.__version__)')" \
    "pydantic==$(python -c 'import pydantic; print(pydantic.VERSION)')" annotated-types typing-inspection \
    loky cloudpickle rjieba sentencex tensorboardx backports-zstd
[[ -z ${2:-} ]] || python -m jaxbert prepare "$2" --out "$kit/data" --vocab-size 16384

cat >"$kit/activate" <<'END'
kit=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
for wheel in "$kit"/wheels/*.whl; do python -c 'import sys, zipfile; zipfile.ZipFile(sys.argv[1]).extractall(sys.argv[2])' "$wheel" "$kit/site"; done
export PYTHONPATH=$PWD:$kit/site HF_HUB_OFFLINE=1
END
