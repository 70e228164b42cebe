TEST_PROGRAMS += $(BUILD)/test/endings

$(BUILD)/test/endings: $(call objects,test/runner/endings.c) $(KIT)
	$(call link_program)
