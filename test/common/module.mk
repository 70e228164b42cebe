PROGRAM_COMMON := $(call objects,$(wildcard test/common/*.c))

TEST_PROGRAMS += $(BUILD)/test/sabotage.so
CHECK_PACKAGES += jq

$(BUILD)/test/sabotage.so: $(call objects,test/common/testing/sabotage.c)
	$(call link_program,-shared)
