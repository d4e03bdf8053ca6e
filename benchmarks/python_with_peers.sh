# Sourced from the repository's root, with `build` set. Sets `python` to TBE_PYTHON, or else to a Python into which the
# first run installs PyTorch, FBGEMM and TorchRec.
python=${TBE_PYTHON:-$build/venv/bin/python}
if [[ -z ${TBE_PYTHON:-} && ! -e $build/venv/has-peers ]]; then
  python3 -m venv "$build/venv"
  "$python" -m pip install --quiet 'torch==2.14.*' fbgemm-gpu-cpu==1.9.0 numpy matplotlib \
    tensordict torchmetrics tqdm pyre-extensions iopath
  # Its own list of requirements would bring FBGEMM's wheel for GPUs.
  "$python" -m pip install --quiet --no-deps torchrec==1.9.2
  touch "$build/venv/has-peers"
fi
