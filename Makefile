# Each target sets up what it needs in .venv. Only Python 3.11+, make and a C compiler are assumed.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(PATH):$(CURDIR)/$(BIN)
KERNELS := $(shell find kmfast -name '*.pyx' -o -name '*.px[id]' -o -name '*.h')

.PHONY: build demo test quick lint bench sanitize wheel clean
.PHONY: wheels test-linux test-aarch64 test-windows test-source test-simde assembly actionlint

build: .venv/built

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(KERNELS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@

.venv/peers: pyproject.toml | .venv/built
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	touch $@

demo: build
	$(BIN)/python examples/quantize_photo.py

test: build
	$(BIN)/python -m pytest -n 2 --dist worksteal

# Compiles what has changed, for this CPU alone, and runs the tests that are not slow.
quick: export KMFAST_NATIVE = 1
quick: | $(BIN)/pytest
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m pytest -m "not slow" $(TESTS)

$(BIN)/pytest:
	KMFAST_NATIVE=1 $(MAKE) build
	rm .venv/built

lint: build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter %.pyx %.pxi %.pxd,$(KERNELS))
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# BENCH holds the arguments of `python -m bench`, such as BENCH="fit efforts/sift".
BENCH ?= all
bench: build .venv/peers
	$(BIN)/python -m bench $(BENCH)

# The property tests under AddressSanitizer and UBSan, on a build of their own. Needs GCC.
SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv -g1
sanitize: build
	rm -rf build/sanitized && mkdir -p build/sanitized/source
	cp -r kmfast setup.py pyproject.toml README.md LICENSE build/sanitized/source
	cp -r tests build/sanitized
	CFLAGS="$(SANITIZE)" LDFLAGS="$(SANITIZE)" $(BIN)/python -m pip install \
		--quiet --no-deps --target build/sanitized build/sanitized/source
	cd build/sanitized && LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc $(CURDIR)/$(BIN)/python -m pytest --capture=sys \
		-m "not slow" tests/assign tests/seeding tests/fit tests/data

wheel: build
	$(BIN)/python -m pip install --quiet build
	$(BIN)/python -m build

# Other platforms, from x86-64 Debian or Ubuntu with micromamba. See docs/platforms.md.
.venv/tools: tools/requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --requirement $<
	touch $@

wheels: .venv/tools
	$(BIN)/python -m tools.wheels $(PLATFORMS)

test-linux test-aarch64 test-windows test-source: test-%: .venv/tools
	$(BIN)/python -m tools.suites $* $(TESTS)

# The avx512 and vnni builds on a CPU with only AVX2, through SIMDe's portable intrinsics.
test-simde: build
	$(BIN)/python -m tools.simde $(TESTS)

assembly: .venv/tools
	$(BIN)/python -m tools.assembly

actionlint: .venv/tools
	$(BIN)/python -m tools.workflow

clean:
	rm -rf .venv build dist wheelhouse kmfast.egg-info
	find kmfast -name '*.so' -delete
