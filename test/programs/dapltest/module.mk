PROGRAMS += $(BUILD)/bin/dapltest

$(BUILD)/bin/dapltest: $(call objects,$(wildcard test/programs/dapltest/*.c)) $(PROGRAM_COMMON) $(LIBDAT)
	$(call link_program)
