SOFT_TRANSPORT_SOURCES := $(wildcard dapl/soft/link/*.c dapl/soft/qp/*.c)
SOFT_SOURCES := $(wildcard dapl/soft/cm/*.c) $(SOFT_TRANSPORT_SOURCES)
LIBRARIES += $(BUILD)/lib/libdaplsoft.so.2

$(BUILD)/lib/libdaplsoft.so.2: $(call objects,$(CORE_SOURCES) $(SOFT_SOURCES)) $(LIBDAT)
	$(call link_library,dapl/provider/provider.map,)
