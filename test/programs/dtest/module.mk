PROGRAMS += $(BUILD)/bin/dtest

$(BUILD)/bin/dtest: $(call objects,$(wildcard test/programs/dtest/*.c)) $(PROGRAM_COMMON) $(LIBDAT)
	$(call link_program)
