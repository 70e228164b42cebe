# Each directory's module.mk adds its outputs to LIBRARIES, PROGRAMS or TEST_PROGRAMS.
# Settings: CC, CFLAGS, CPPFLAGS, LDFLAGS, and
#   SANITIZE=address,undefined   also checks the locks; give it a BUILD directory of its own
#   LTO=                         to link without link-time optimisation
#   DAT_HEADERS=DIR              if dat2/udat.h is in DIR, and not where the compiler looks

VERSION := 3.0.0
BUILD ?= build
.DEFAULT_GOAL := all

## Compiling and linking

CFLAGS ?= -O2 -g
# The transport is bound to the core at link time; LTO folds the two into one data path.
LTO ?= $(if $(SANITIZE),,-flto$(if $(findstring clang,$(shell $(CC) --version 2>&1)),,=auto))
LTO := $(LTO)

sanitize = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer \
	-DDAPL_CHECK_LOCKS)
# DIR may begin with ~, and may be the dat2 directory itself.
dat_headers = $(patsubst %/dat2,%,$(patsubst %/,%,$(patsubst ~/%,$(HOME)/%,$(DAT_HEADERS))))
ALL_CPPFLAGS = -I. $(if $(dat_headers),-isystem '$(dat_headers)') -D_GNU_SOURCE \
	-include packaging/older-glibc.h -DDAPL_VERSION='"$(VERSION)"' $(CPPFLAGS)
ALL_CFLAGS = -std=c11 -Wall -Wextra -Wstrict-prototypes -pthread -fPIC $(sanitize) $(CFLAGS)
# Packing neighbouring counters into vectors costs the data path more than it saves.
LIBRARY_CFLAGS = -fvisibility=hidden -fno-plt -fno-tree-slp-vectorize $(LTO)
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:

say = $(if $(V),,@echo '  $(1) $@';)

# $(call objects,SOURCES)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

# A dependency file names its object by the variable, so it holds however BUILD is spelt next time.
DEPEND = -MMD -MP -MT '$$(BUILD)$(@:$(BUILD)%=%)'
$(foreach d,dat dapl openib_cm openib_ucm,$(BUILD)/obj/$(d)/%.o): OWN_CFLAGS = $(LIBRARY_CFLAGS)
$(BUILD)/obj/%.o: %.c | have-build-packages
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(OWN_CFLAGS) $(DEPEND) -c -o $@ $<

# Upstream's libraries have our sonames, so everything we link finds ours by $ORIGIN.
link = mkdir -p $(@D) && $(CC) $(ALL_CFLAGS) $(LTO) $(LDFLAGS) -o $@ $(filter %.o %.so.2,$^)

# Recipes: $(call link_library,SYMBOL_MAP,LIBS), $(call link_program,LIBS), $(call link_test,LIBS)
link_library = $(call say,LD)$(link) -shared -Wl,-soname,$(@F) -Wl,--version-script=$(1) \
	-Wl,-z,nodelete -Wl,-rpath,'$$ORIGIN' $(2)
link_program = $(call say,LD)$(link) -Wl,-rpath,'$$ORIGIN/../lib' $(1)
link_test = $(call link_program,$(1) $$(pkg-config --libs check))

LIBDAT := $(BUILD)/lib/libdat2.so.2

## The Debian packages that each target needs. A module.mk adds those that only it uses.

BUILD_PACKAGES := gcc libc6-dev $(if $(DAT_HEADERS),,libdapl-dev) libibverbs-dev librdmacm-dev
CHECK_PACKAGES = $(BUILD_PACKAGES) check pkg-config dapl2-utils iproute2
TEST_PACKAGES = $(CHECK_PACKAGES) qemu-system-x86 busybox-static cpio kmod xz-utils \
	ibverbs-providers libelf1
BENCH_PACKAGES = $(TEST_PACKAGES) valgrind
LINT_PACKAGES = $(CHECK_PACKAGES) clang-format clang-tidy shellcheck

install_packages = packaging/install-packages $(sort $(1))

# Asks the compiler, not dpkg, so that plain `make` works on any distribution.
.PHONY: have-build-packages
have-build-packages:
	@[ -z '$(dat_headers)' ] || [ -f '$(dat_headers)/dat2/udat.h' ] || \
		{ echo 'DAT_HEADERS: there is no $(dat_headers)/dat2/udat.h.' >&2; exit 1; }
	@missing=; \
	for need in stdio.h:libc6-dev dat2/udat.h:libdapl-dev infiniband/verbs.h:libibverbs-dev \
		rdma/rdma_cma.h:librdmacm-dev; do \
		$(CC) $(ALL_CPPFLAGS) -E -include "$${need%:*}" -xc /dev/null >/dev/null 2>&1 || \
			missing="$$missing $${need#*:}"; \
	done; \
	command -v $(firstword $(CC)) >/dev/null || missing=" $(firstword $(CC))$$missing"; \
	case $$missing in *libdapl-dev*) headers=" Where there is no libdapl-dev (or dapl-devel), give \
	DAT_HEADERS=DIR: the include directory of a dapl-ng tarball, or dat/include in DAPL's source.";; \
		*) headers=;; esac; \
	[ -z "$$missing" ] || { \
		echo "Missing packages:$$missing. Install them, or let 'make run' do it.$$headers" >&2; exit 1; }

## The parts. The others build on the first two, and the last installs what they make.

first_modules := dapl/module.mk test/kit/module.mk
modules := $(sort $(wildcard */module.mk */*/module.mk test/programs/*/module.mk))
include $(first_modules) $(filter-out $(first_modules) packaging/%,$(modules)) packaging/module.mk
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)

## Targets

.PHONY: all tests run check test bench clean
all: $(LIBRARIES) $(PROGRAMS)
tests: all $(TEST_PROGRAMS)

suites = BUILD=$(abspath $(BUILD)) test/run-suites

run:
	@$(call install_packages,$(BUILD_PACKAGES))
	@$(MAKE) $(PARALLEL) all
	$(BUILD)/bin/dtest -P soft --both

check:
	@$(call install_packages,$(CHECK_PACKAGES))
	@$(MAKE) $(PARALLEL) tests
	@$(suites) quick

test:
	@$(call install_packages,$(TEST_PACKAGES))
	@$(MAKE) $(PARALLEL) tests
	@$(suites) quick full guest

bench:
	@$(call install_packages,$(BENCH_PACKAGES))
	@$(MAKE) $(PARALLEL) tests
	@BUILD=$(abspath $(BUILD)) test/bench/run

clean:
	rm -rf $(BUILD)

## make lint: layers, format, static analysis, warnings as errors, and shellcheck, on all code.
## ONLY=dapl/soft narrows it, and `make format`, to some directories or files.

ONLY ?= $(wildcard dat dapl openib_cm openib_ucm test doc packaging .ci)
c_files = $(shell find $(ONLY) -name '*.[ch]')
scripts = $(shell grep -rlE '^#!/bin/(ba)?sh|^# shellcheck shell=' $(ONLY))
analyses = $(patsubst %,analyse/%,$(filter %.c,$(c_files)))

.PHONY: lint lint-includes lint-format lint-shell format
lint:
	@$(call install_packages,$(LINT_PACKAGES))
	@$(MAKE) $(PARALLEL) -k lint-includes lint-format lint-shell $(analyses)
	@echo 'lint: clean'

lint-includes:
	@test/lint-includes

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
