UCM_SOURCES := $(wildcard openib_ucm/*.c openib_ucm/protocol/*.c openib_ucm/scm/*.c)
UCM_LIBRARIES := $(BUILD)/lib/libdaploucm.so.2 $(BUILD)/lib/libdaploscm.so.2
LIBRARIES += $(UCM_LIBRARIES)

# The two differ in their sonames, and in one file that says whether upstream's scm is spoken.
$(UCM_LIBRARIES): $(BUILD)/lib/libdaplo%.so.2: $(call objects,openib_ucm/names/%.c) \
		$(call objects,$(CORE_SOURCES) $(VERBS_SOURCES) $(UCM_SOURCES)) $(LIBDAT)
	$(call link_library,dapl/provider/provider.map,-libverbs)
