TEST_PROGRAMS += $(BUILD)/test/inspect

$(BUILD)/test/inspect: $(call objects,$(sort $(wildcard test/inspect/*.c))) $(KIT)
	$(call link_program)
