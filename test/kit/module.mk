# What a Check program needs.
TEST_RUNNER := $(call objects,test/kit/runner.c test/kit/stderr.c)
# What a program that tests an IA through the DAT API needs, main() included.
KIT = $(call objects,$(filter-out %/sabotage.c %/runner.c %/stderr.c,$(wildcard test/kit/*.c))) \
	$(LIBDAT)

TEST_PROGRAMS += $(BUILD)/test/sabotage.so
CHECK_PACKAGES += jq

$(BUILD)/test/sabotage.so: $(call objects,test/kit/sabotage.c)
	$(call link_program,-shared)
