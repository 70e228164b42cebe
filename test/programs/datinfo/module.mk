PROGRAMS += $(BUILD)/bin/datinfo

# It needs more of each entry than the DAT API tells, so it has its own copy of the readers.
DATINFO_SOURCES := $(wildcard test/programs/datinfo/*.c test/programs/datinfo/process/*.c) \
	$(addprefix dat/,conf.c entry.c paths.c ports.c text.c) \
	$(UTIL_SOURCES)

$(BUILD)/bin/datinfo: $(call objects,$(DATINFO_SOURCES)) $(LIBDAT)
	$(call link_program,-ldl)
