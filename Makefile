# make env DRIVER=510.47 GPU=V100,A100 WITH='torch flax' LOCK=envbuild.lock PREFIX=env
.DEFAULT_GOAL := help
.PHONY: help env test test-full wheels test-gpu rehearse-gpu lint bench lockfiles
BIN := .venv/bin

# Only make's command line counts: users export a PREFIX of their own. Values reach the script as text.
given = $(if $(filter command line,$(origin $1)),$(value $1))
unexport DRIVER GPU WITH LOCK PREFIX
env: export MAKE_ENV_DRIVER := $(call given,DRIVER)
env: export MAKE_ENV_GPU := $(call given,GPU)
env: export MAKE_ENV_WITH := $(call given,WITH)
env: export MAKE_ENV_LOCK := $(call given,LOCK)
env: export MAKE_ENV_PREFIX := $(call given,PREFIX)
test-gpu rehearse-gpu: export GPU_TEST_RESULTS := $(call given,RESULTS)
test-gpu rehearse-gpu: export GPU_TEST_MINUTES := $(call given,MINUTES)

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

env: ## build the environment; DRIVER=, GPU= or WITH= resolve first
	@scripts/make-env

test: ## the quick tests: no GPU, and no network after the first run
	@scripts/bootstrap test
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4

test-full: ## real multi-gigabyte builds
	@scripts/bootstrap test
	$(BIN)/python -m pytest -m full

wheels: ## download what test-gpu needs on an offline machine; PYTHON=3.12 is that machine's
	@scripts/bootstrap
	rm -rf wheels
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir wheels .
	$(BIN)/python -m pip download --quiet --dest wheels --only-binary :all: \
		$(if $(call given,PYTHON),--python-version $(PYTHON)) wheels/envbuild-*.whl hypothesis pip pytest
	rm wheels/envbuild-*.whl
	@[ ! -e .git ] || scripts/travelling-files >/dev/null

test-gpu: ## on a GPU, whose python3 has JAX and torch; RESULTS= is a folder, MINUTES= the time limit
	@scripts/test-gpu

rehearse-gpu: ## test-gpu on the CPU, with no network; MACHINE= is a Python with JAX and torch for CUDA
	@scripts/rehearse-gpu '$(call given,MACHINE)'

lint: ## ruff, mypy, import layers, shellcheck
	@scripts/bootstrap lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck scripts/bootstrap scripts/make-env scripts/*-gpu scripts/travelling-files .ci/* tests/support/with-*

bench: ## every benchmark; slow, and needs the network, micromamba and 30 GB
	@scripts/bootstrap test
	$(BIN)/python benchmarks/all.py

lockfiles: ## resolve, build and preflight the ready-made locks again
	@scripts/bootstrap
	$(BIN)/python lockfiles/regenerate.py
