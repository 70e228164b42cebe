define kit_program
TEST_PROGRAMS += $(BUILD)/test/$(1)
$(BUILD)/test/$(1): $(call objects,$(sort $(wildcard test/$(1)/*.c))) $(KIT)
	$$(call link_test)
endef
$(foreach name,conformance chaos faults scale,$(eval $(call kit_program,$(name))))
