# The soft provider's own tests are written with the conformance suite's kit.
TEST_PROGRAMS += $(BUILD)/test/soft
$(BUILD)/test/soft: $(call objects,$(sort $(wildcard test/soft/*.c))) $(KIT)
	$(call link_test)
