EXAMPLES := $(patsubst doc/examples/%.c,$(BUILD)/test/%,$(wildcard doc/examples/*.c))
TEST_PROGRAMS += $(EXAMPLES)

$(EXAMPLES): $(BUILD)/test/%: $(BUILD)/obj/doc/examples/%.o $(LIBDAT)
	$(call link_program)
