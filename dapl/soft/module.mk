SOFT_SOURCES := $(wildcard dapl/soft/*.c)
LIBRARIES += $(BUILD)/lib/libdaplsoft.so.2

$(BUILD)/lib/libdaplsoft.so.2: $(call objects,$(CORE_SOURCES) $(SOFT_SOURCES)) $(LIBDAT)
	$(call link_library,dapl/provider.map,)
