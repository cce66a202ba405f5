#!/usr/bin/env sh
# Runs a bundle of `scripts/check-gpu`, with no network. The arguments are the steps; by default all.
set -eu
cd "$(dirname "$0")"
export SHUNTER_CACHE_DIR="$PWD/cache" BENCH_LLAMA_SERVER="$PWD/llama.cpp/build/bin/llama-server"
export PYTHONUNBUFFERED=1

install() {
    python3 -m venv --without-pip venv
    venv/bin/python "$(echo wheels/pip-*.whl)/pip" install --quiet --no-index --no-deps wheels/*.whl
    venv/bin/python -m benchmarks.card_bundle
}

# A machine for PyTorch often has CUDA's compiler alone, and cuBLAS only as a Python package.
# It lacks the driver's stub too, which only llama.cpp's pool of virtual memory needs.
link_cuda_libraries() {
    mkdir -p cuda
    ln -sf "$PWD"/venv/lib/*/site-packages/nvidia/*/include/nvml.h cuda
    python3 - <<'END'
from importlib.metadata import distributions
from pathlib import Path

for package in distributions():
    if package.name.replace("_", "-").startswith("nvidia-cublas"):
        for file in package.files:
            link = Path("cuda", file.name)
            if "cublas" in file.name and not link.exists():
                link.symlink_to(file.locate())
END
}

build() {
    if [ -n "${CUDAARCHS:-}" ] || nvidia-smi --list-gpus >/dev/null 2>&1; then
        set -- -DGGML_CUDA=ON -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}"
        if ! echo '#include <cublas_v2.h>' | nvcc -E -x cu - >/dev/null 2>&1; then
            link_cuda_libraries
            set -- "$@" -DGGML_CUDA_NO_VMM=ON -DCMAKE_CUDA_FLAGS="-I$PWD/cuda" \
                -DCUDA_cublas_LIBRARY="$(echo "$PWD"/cuda/libcublas.so.*)" \
                -DCUDA_cublasLt_LIBRARY="$(echo "$PWD"/cuda/libcublasLt.so.*)"
        fi
    fi
    cmake -S llama.cpp -B llama.cpp/build "$@" \
        -DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_APP=OFF \
        -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_COMMIT="$(cat llama-commit)"
    cmake --build llama.cpp/build --parallel "$(nproc)" --target llama-server
}

[ $# -gt 0 ] || set -- install build memory swaps
status=0
for step; do
    case $step in
    install | build) $step ;;
    memory) venv/bin/python -m benchmarks.card --llama-cpp || status=$? ;;
    swaps) venv/bin/python -m benchmarks.card --swaps ;;
    *) echo "There is no step $step. Choose from install, build, memory and swaps." >&2 && exit 2 ;;
    esac
done
exit $status
