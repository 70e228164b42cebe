# The kit is also the base of the suites in test/faults and test/scale.
TEST_KIT = $(call objects,$(wildcard test/conformance/kit/*.c)) $(TEST_RUNNER) $(LIBDAT)

TEST_PROGRAMS += $(BUILD)/test/conformance
$(BUILD)/test/conformance: $(call objects,$(sort $(wildcard test/conformance/*.c))) $(TEST_KIT)
	$(call link_test)
