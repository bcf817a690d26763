PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint .ci/constraints.txt

# The real programs that tests/real runs, at the versions that relay is known to work with.
NPM_PACKAGES := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 opencode-ai@1.19.5 \
	@kontourai/relay@0.6.0 ai@6.0.347 @ai-sdk/openai-compatible@2.0.92 zod@4.6.7 \
	@ai-sdk/openai@3.0.141 @ai-sdk/anthropic@3.0.146 @google/gemini-cli@0.72.0 vitest@3.2.4
CLIENTS := openai==3.76.1 anthropic==2.25.0 google-genai==3.12.0 langgraph==1.3.6 langchain==1.7.1 \
	langchain-openai==1.8.11 instructor==1.18.0 llama-index-core==0.14.26 \
	llama-index-llms-openai==0.9.1 llama-index-embeddings-openai==0.8.0 openai-agents==0.28.0 \
	'pydantic-ai-slim[openai]==2.82.0' dspy==3.5.1 inspect-ai==0.3.298 groq==1.7.0 \
	mistralai==3.14.0 cohere==7.4.0 ollama==0.6.5 boto3==1.44.23 python-dotenv==1.2.5
NOTEBOOK := ipykernel==7.4.0 'dask[dataframe,distributed]==2026.11.0' pandas polars trio==0.35.0
OLLAMA := 'ollama=0.24.*=cpu*'
OGX := ogx==1.5.0
PEERS := llm==0.36 vcrpy inspect-ai
LONE_PEERS := docetl==0.3.0 mitmproxy==11.0.2 cassetter==0.17.0

QUESTION := "What is the capital of France?"
DEMO_MODEL := local:HuggingFaceTB/SmolLM2-135M-Instruct

.PHONY: demo test test-promise lint test-real test-real-quick smoke bench generate

demo: .venv/.installed
	@rm -rf .demo
	$(BIN)/relay run ask $(QUESTION) -m $(DEMO_MODEL) --no-stdin --record .demo/demo.jsonl
	$(BIN)/relay run ask $(QUESTION) -m $(DEMO_MODEL) --no-stdin --replay .demo/demo.jsonl
	$(BIN)/relay replay .demo/demo.jsonl

test: .venv/.dev
	$(BIN)/pytest --numprocesses auto --quiet

PROMISE_SEEDS ?= 2000

test-promise: .venv/.dev
	PROMISE_SEEDS=$(PROMISE_SEEDS) $(BIN)/pytest --numprocesses auto --quiet tests/promise

# What a new user gets today. TESTS chooses some of the tests, here and in test-slim.
WORKERS ?= auto

.PHONY: install-latest test-latest test-latest-quick test-slim

install-latest: .venv/.dev
	.ci/install-latest

test-latest: install-latest
	.envs/latest/bin/pytest --numprocesses $(WORKERS) --quiet $(TESTS)

# A little of what each dependency does for relay.
QUICK_TESTS := tests/files/test_nothing_lost.py tests/files/test_pdf_text.py \
	tests/models/providers/test_certificates.py tests/models/providers/test_http_client.py \
	tests/bridges/test_pytest_plugin.py \
	tests/bridges/test_serve_command.py::test_one_record_serves_both_formats_streamed_or_not \
	tests/chat/test_chat.py::test_a_chat_with_a_real_mcp_server_replays_to_the_same_screen \
	tests/cli/test_daily_use.py::test_the_help_opens_with_examples_and_everyday_options \
	tests/files/test_tables.py::test_parquet_keeps_its_types \
	tests/files/test_workbook_rows.py::test_a_number_has_its_unit_and_all_its_digits \
	tests/recorder/test_proxy.py::test_a_client_with_its_own_address_is_recorded_and_priced \
	tests/store/test_log.py::test_a_run_leaves_one_entry

test-latest-quick: TESTS = $(QUICK_TESTS)
test-latest-quick: test-latest

SLIM_PYTHONS ?= 3.11 3.15
SLIM_TEST_TOOLS := aiohttp anthropic httpx hypothesis openai pexpect pyte pytest pytest-recording \
	pytest-xdist requests syrupy trustme vcrpy websockets

test-slim: $(SLIM_PYTHONS:%=test-slim-%)

test-slim-%: .venv/.dev .envs/python%
	$(BIN)/uv venv --quiet --clear --seed --python .envs/python$*/bin/python .envs/slim$*
	$(BIN)/uv pip install --quiet --compile-bytecode --python .envs/slim$*/bin/python \
		--constraint .ci/constraints.txt --reinstall-package relaycli-slim ./packages/slim $(SLIM_TEST_TOOLS)
	.envs/slim$*/bin/python -m pytest -p tests.support.slim --snapshot-warn-unused \
		--numprocesses $(WORKERS) --quiet $(TESTS)

.PRECIOUS: .envs/python%
.envs/python%:
	micromamba create --quiet --yes --prefix "$(CURDIR)/$@" --channel conda-forge python=$*

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

REAL := .venv/.dev .real/.node .real/.ollama .real/.ogx

test-real: $(REAL) .real/.clients .real/.newer-node .real/.go .real/.pythons .real/.notebook
	$(BIN)/pytest --quiet tests/real
	SOAK_ROWS=5000 $(BIN)/pytest --numprocesses auto --quiet -m soak

test-real-quick: $(REAL)
	$(BIN)/pytest --quiet tests/real -m quick

# Under Wine. TESTS names other tests than those that tests/windows/selection.py chooses.
.PHONY: test-windows
test-windows: .windows/.installed
	tests/windows/wine python -X utf8 -m pytest --quiet -rs --snapshot-warn-unused $(TESTS)

.windows/.installed: .venv/.dev tests/windows/set-up-wine
	tests/windows/set-up-wine
	@touch $@

# Calls hosted providers, and costs money. Each test is skipped without its key.
smoke: .venv/.dev
	$(BIN)/pytest tests/smoke

bench: .bench/.installed
	.bench/relay/bin/python -m tests.benchmarks $(ONLY)

# The command reference, the pictures, the completion scripts and the JSON Schema.
generate: .venv/.dev
	$(BIN)/python -m tests.support.generated

# Pins the newest versions, for every system and Python.
.PHONY: pins
pins: .venv/.dev
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command 'make pins' --output-file .ci/constraints.txt pyproject.toml

.venv/.installed: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	@touch $@

.venv/.dev: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable '.[dev]'
	@touch $@ .venv/.installed

.real/.node: Makefile
	npm install --prefix .real --no-audit --no-fund --no-package-lock $(NPM_PACKAGES)
	@touch $@

.real/.clients: Makefile
	$(PYTHON) -m venv .real/clients
	.real/clients/bin/python -m pip install --quiet $(CLIENTS)
	@touch $@

# The tests put the checkout ahead of this copy of relay, which only brings its dependencies.
.real/.notebook: Makefile
	$(PYTHON) -m venv .real/notebook
	.real/notebook/bin/pip install --quiet --constraint .ci/constraints.txt ./packages/slim $(NOTEBOOK)
	@touch $@

.real/.ollama:
	@mkdir -p .real
	command -v ollama || micromamba create --quiet --yes --prefix "$(CURDIR)/.real/ollama" \
		--channel conda-forge $(OLLAMA) || { echo "Install ollama or micromamba."; exit 1; }
	@touch $@

# Node follows proxy variables from 22.21 on.
.real/.newer-node:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.real/node" --channel conda-forge nodejs=24
	@touch $@

.real/.go:
	command -v go || micromamba create --quiet --yes --prefix "$(CURDIR)/.real/go" --channel conda-forge go-nocgo
	@touch $@

# The oldest and a new Python, for the small pytest plugin.
.real/.pythons:
	for version in 3.9 3.13; do micromamba create --quiet --yes --channel conda-forge \
		--prefix "$(CURDIR)/.real/python$$version" python=$$version || exit 1; done
	@touch $@

# ogx needs Python 3.12 or later.
.real/.ogx:
	if $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 12))'; then $(PYTHON) -m venv .real/ogx; \
	else micromamba create --quiet --yes --prefix "$(CURDIR)/.real/ogx" --channel conda-forge python=3.12 pip; fi
	.real/ogx/bin/python -m pip install --quiet $(OGX)
	@touch $@

# relay and its peers each get a venv of their own, as their users would.
.bench/.installed: pyproject.toml
	$(PYTHON) -m venv .bench/relay
	.bench/relay/bin/pip install --quiet --constraint .ci/constraints.txt --editable . pytest openai \
		bargain==0.1.3 matplotlib reportlab trustme pandas polars python-docx XlsxWriter
	$(PYTHON) -m venv .bench/peers
	.bench/peers/bin/pip install --quiet $(PEERS) pytest requests openai==3.76.1
	for peer in $(LONE_PEERS); do folder=.bench/$${peer%%==*}; $(PYTHON) -m venv $$folder && \
		$$folder/bin/pip install --quiet $$peer || exit 1; done
	.bench/cassetter/bin/pip install --quiet pytest openai==3.76.1
	$(PYTHON) -m venv .bench/llama
	.bench/llama/bin/pip install --quiet xllamacpp==2026.10.11549 gguf==0.19.0 safetensors==0.8.0
	$(PYTHON) -m venv .bench/application
	.bench/application/bin/pip install --quiet ./packages/pytest-relaycli openai==3.76.1
	npm install --prefix .bench --no-audit --no-fund --no-package-lock @kontourai/relay@0.6.0 \
		@copilotkit/aimock@1.44.0
	@touch $@
