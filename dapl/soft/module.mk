SOFT_SOURCES := $(wildcard dapl/soft/*.c)
LIBRARIES += $(BUILD)/lib/libdaplsoft.so.2

$(BUILD)/lib/libdaplsoft.so.2: $(call objects,$(CORE_SOURCES) $(SOFT_SOURCES)) $(LIBDAT)
	$(call link_library,dapl/provider/provider.map,)

# All but the connection manager, which needs the core.
SOFT_TRANSPORT_SOURCES := \
	$(filter-out $(patsubst %,dapl/soft/%.c,conn connect greeting listen),$(SOFT_SOURCES))
