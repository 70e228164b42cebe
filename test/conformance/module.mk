# Four programs share the kit, which has their main().
kit = $(call objects,$(wildcard test/conformance/kit/*.c)) $(TEST_RUNNER) $(LIBDAT)

define kit_program
TEST_PROGRAMS += $(BUILD)/test/$(1)
$(BUILD)/test/$(1): $(call objects,$(sort $(wildcard test/$(1)/*.c))) $(kit)
	$$(call link_test)
endef
$(foreach name,conformance chaos faults scale,$(eval $(call kit_program,$(name))))
