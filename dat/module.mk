DAT_SOURCES := $(wildcard dat/*.c) dapl/util/log.c dapl/util/settings.c
LIBRARIES += $(LIBDAT) $(BUILD)/lib/libdat2.so

$(LIBDAT): $(call objects,$(DAT_SOURCES)) dat/libdat2.map
	$(call link_library,dat/libdat2.map,-ldl)

$(BUILD)/lib/libdat2.so: $(LIBDAT)
	ln -sf $(<F) $@
