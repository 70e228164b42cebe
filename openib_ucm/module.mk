UCM_PROTOCOL_SOURCES := $(wildcard openib_ucm/protocol/*.c)
UCM_SOURCES := $(wildcard openib_ucm/*.c) $(UCM_PROTOCOL_SOURCES)
UCM_LIBRARIES := $(BUILD)/lib/libdaploucm.so.2 $(BUILD)/lib/libdaploscm.so.2
LIBRARIES += $(UCM_LIBRARIES)

# Stock dat.conf files name upstream's socket provider too. Each name needs its own soname.
$(UCM_LIBRARIES): $(call objects,$(CORE_SOURCES) $(VERBS_SOURCES) $(UCM_SOURCES)) $(LIBDAT)
	$(call link_library,dapl/provider/provider.map,-libverbs)
