# Sourced by the script of every stage. `.ci/run --full` sets TBE_FULL=ON.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export TBE_FULL=${TBE_FULL:-OFF} CMAKE_GENERATOR=Ninja OMP_WAIT_POLICY=passive
full() { [[ $TBE_FULL == ON ]]; }

build=$PWD/build/ci
if full; then build+=-full; fi
tools=$build/venv/bin
precompiled=$build/gcc/libtbe_precompiled.a
shared=$(dirname "$PWD")/shared
ptxsim=$shared/ptxsim/run
warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wundef -Werror)
released=38c448ad0ad855b6dd0760cdeef6bd0bcf10edb2

# .ci/run repeats these lines at its end.
skipped() { echo "Skipped: $*"; }
skip_stage() { skipped "$@" && exit 77; }

has_nvcc() { command -v nvcc >/dev/null; }
has_gpu() { nvidia-smi -L 2>/dev/null | grep -q GPU; }
has_ptxsim() { has_nvcc && [[ -e $ptxsim ]]; }
# Only a shallow clone may lack it.
has_released() {
  git cat-file -e "$released^{commit}" 2>/dev/null || [[ $(git rev-parse --is-shallow-repository) == false ]]
}

# extract_doc_blocks FOLDER: also sets `doc_flags`, with which the contexts in that folder compile.
extract_doc_blocks() {
  rm -rf "$1"
  python3 .ci/doc_blocks.py "$1" $(has_released && echo $released)
  doc_flags=(-I"$PWD/include" -I"$1" -DTBE_TEST_CATCH_VERSION=2 -DTBE_TEST_DOCS="\"$PWD/docs\"")
}

# configure FOLDER CMAKE_ARGUMENT...
configure() {
  cmake -S . -B "$build/$1" --log-level=WARNING -DTBE_WARNINGS_AS_ERRORS=ON -DTBE_FULL_TESTS="$TBE_FULL" \
    --no-warn-unused-cli "${@:2}"
}

# build_tests FOLDER TARGET CMAKE_ARGUMENT...
build_tests() {
  configure "$1" -DTBE_BUILD_EXAMPLES=OFF -DTBE_BUILD_BENCHMARKS=OFF -DCMAKE_BUILD_TYPE=None "${@:3}"
  cmake --build "$build/$1" --target "$2" --parallel 1
}

# conda_install FOLDER PACKAGE...
conda_install() {
  command -v micromamba >/dev/null || skip_stage "the check with ${*:2}, since micromamba is not installed"
  [[ -d $build/$1/conda-meta ]] || micromamba create --yes --quiet --prefix "$build/$1" --channel conda-forge "${@:2}"
}
