PYTHON ?= python3
BIN := .venv/bin
PORTABLE_TESTS := \
	tests/channels/test_system.py \
	tests/channels/test_tmux.py \
	tests/channels/test_watchdog.py \
	tests/emit/test_controls.py \
	tests/monitor/test_following_live.py::test_workers_index_a_backlog_exactly \
	tests/runtimes/claude_code/test_identity.py \
	tests/runtimes/codex/test_commands.py \
	tests/runtimes/codex/test_presence.py \
	tests/runtimes/docker_agent/test_live.py \
	tests/runtimes/native/test_ownership.py \
	tests/runtimes/opencode/test_opencode_servers.py::test_each_action_reaches_the_service_and_is_confirmed_by_its_events \
	tests/runtimes/pi/test_pi_cases.py \
	tests/runtimes/test_instances.py \
	tests/runtimes/test_keys.py \
	tests/wrap/test_controlling.py \
	tests/wrap/test_passing_through.py

.PHONY: demo test test-portable lint interop interop-latest bridge wheel bench fuzz docs screenshot

demo: .venv/installed
	$(BIN)/turnwatch demo

test: lint
	$(BIN)/pytest -q -n 3 --ignore tests/interop
	$(MAKE) test-portable

# The process, tmux and control tests again, the way that macOS would take: see docs/platforms.md.
test-portable: .venv/installed-dev
	TURNWATCH_PORTABLE=1 $(BIN)/pytest -q -n 3 $(PORTABLE_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

interop: .venv/installed-dev bridge
	tests/interop/install
	tests/interop/run -q -rs tests/interop

interop-latest: .venv/installed-dev bridge
	tests/interop/install --latest
	INTEROP_LATEST=1 tests/interop/run -q -rs tests/interop

bridge: export CARGO_TARGET_DIR := $(CURDIR)/.interop/cargo
# Clippy as the compiler lints the crate as it is built. `cargo clippy` would go through every dependency again.
bridge: export RUSTC_WORKSPACE_WRAPPER := clippy-driver
bridge: export CLIPPY_ARGS := -Dwarnings
bridge:
	cd bridges/rust && cargo fmt --check
	cd bridges/rust && cargo build --quiet --all-features --examples
	cd bridges/rust && cargo test --quiet --all-features

wheel: .venv/installed-dev
	scripts/check_wheel

bench: .venv/installed-dev
	$(BIN)/python -m bench $(ONLY)

fuzz: .venv/installed-dev
	$(BIN)/python -m bench.fuzz 600

docs: .venv/installed
	$(BIN)/python scripts/error_codes.py > docs/errors.md

screenshot: .venv/installed
	$(BIN)/python scripts/screenshot.py docs/screenshot.svg

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
