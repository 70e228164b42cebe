# make lint: format, static analysis, warnings as errors, and shellcheck, on all code.
# ONLY=dapl/soft narrows it, and `make format`, to some directories or files.

ONLY ?= $(wildcard dat dapl openib_cm openib_ucm test doc mk debian .ci)
c_files = $(shell find $(ONLY) -name '*.[ch]')
scripts = $(shell grep -rlE '^#!/bin/(ba)?sh|^# shellcheck shell=' $(ONLY))
analyses = $(patsubst %,analyse/%,$(filter %.c,$(c_files)))

.PHONY: lint lint-format lint-shell format
lint:
	@$(call install_packages,$(LINT_PACKAGES))
	@$(MAKE) $(PARALLEL) -k lint-format lint-shell $(analyses)
	@echo 'lint: clean'

lint-format:
	@$(if $(c_files),clang-format --dry-run -Werror $(c_files))

lint-shell:
	@$(if $(scripts),shellcheck -x $(scripts))

analyse/%:
	@$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -g0 -Werror -S -o /dev/null $*
	@report=$$(clang-tidy --quiet $* -- $(ALL_CPPFLAGS) -std=c11 2>&1) || \
		{ echo "$$report"; exit 1; }

format:
	clang-format -i $(c_files)
