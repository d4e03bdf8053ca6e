# The stages of .ci/run, and what each waits for. A stage is the script of that name in this folder.
# They start in this order, so the longest come first.
stages := install-debian install-python install-ptxsim tests install-torch cuda pytorch sanitizers counts neon tidy \
  released-examples docs packages gpu-tools clang reference public-names code-size vector-calls format lint-python
ifeq ($(TBE_FULL),ON)
  stages := $(stages:install-torch=install-torch cuda-12 catch2-v3)
endif

all: $(stages)
.PHONY: all $(stages)
$(stages):
	.ci/stage $@

$(filter-out install-%,$(stages)): install-debian
tests install-torch lint-python: install-python
cuda counts cuda-12: install-ptxsim
pytorch: install-torch
# These use what `tests` has built.
cuda cuda-12 pytorch sanitizers released-examples docs packages clang vector-calls: tests
code-size: clang
vector-calls: counts
ifeq ($(TBE_FULL),ON)
  counts: tests
  gpu-tools: counts install-python
endif
