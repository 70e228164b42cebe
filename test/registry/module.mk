TEST_PROGRAMS += $(BUILD)/test/registry $(BUILD)/test/libfake.so.2

# The readers are tested directly as well, so the program has its own copy of them.
$(BUILD)/test/registry: $(call objects,$(wildcard test/registry/*_test.c) test/registry/main.c \
		dat/conf.c dat/entry.c dat/text.c) $(TEST_RUNNER) $(LIBDAT)
	$(call link_test,-ldl)

# Like upstream's providers, it is not linked against libdat2.
$(BUILD)/test/libfake.so.2: $(call objects,test/registry/fake_provider.c)
	$(call say,LD)$(link) -shared
