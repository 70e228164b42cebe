# Preloaded over libibverbs and librdmacm, which it loads only once a program calls them.
TEST_PROGRAMS += $(BUILD)/test/adapter-model.so
$(BUILD)/test/adapter-model.so: $(call objects,$(wildcard test/adapters/*.c)) test/adapters/model.map
	$(call link_program,-shared -Xlinker --version-script=test/adapters/model.map)
