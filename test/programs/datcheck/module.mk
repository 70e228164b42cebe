PROGRAMS += $(BUILD)/bin/datcheck

# The conformance suite under a main() of its own, and the part of datinfo that judges an IA.
DATCHECK_SOURCES := $(wildcard test/programs/datcheck/*.c) $(sort $(wildcard test/conformance/*.c)) \
	$(addprefix test/programs/datinfo/,diagnose.c facts.c print.c survey.c) \
	$(addprefix dat/,conf.c entry.c paths.c ports.c text.c) $(UTIL_SOURCES)

$(BUILD)/bin/datcheck: $(call objects,$(DATCHECK_SOURCES)) $(filter-out %/main.o,$(KIT))
	$(call link_program,-ldl)
