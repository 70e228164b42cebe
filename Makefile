# Each directory's module.mk adds its outputs to LIBRARIES, PROGRAMS or TEST_PROGRAMS.
# mk/rules.mk says how things are compiled, mk/packages.mk what they need.

VERSION := 3.0.0
BUILD ?= build

.DEFAULT_GOAL := all
include mk/rules.mk
include mk/packages.mk
include dapl/sources.mk
include $(sort $(wildcard */module.mk */*/module.mk))
include mk/lint.mk
-include mk/install.mk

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
