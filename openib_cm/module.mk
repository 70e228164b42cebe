LIBRARIES += $(BUILD)/lib/libdaplofa.so.2
$(BUILD)/lib/libdaplofa.so.2: $(call objects,$(CORE_SOURCES) $(VERBS_SOURCES) $(wildcard openib_cm/*.c)) $(LIBDAT)
	$(call link_library,dapl/provider/provider.map,-lrdmacm -libverbs)
