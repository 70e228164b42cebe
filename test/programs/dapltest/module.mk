PROGRAMS += $(BUILD)/bin/dapltest
TEST_PACKAGES += libxml2-utils

$(BUILD)/bin/dapltest: $(call objects,$(wildcard test/programs/dapltest/*.c)) $(PROGRAM_COMMON) $(LIBDAT)
	$(call link_program)
