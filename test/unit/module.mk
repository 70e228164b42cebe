TEST_PROGRAMS += $(BUILD)/test/unit $(BUILD)/test/state-diagram

# The core over a scripted transport and connection manager, with the verbs code that calls no device.
UNIT_SOURCES := $(wildcard test/unit/*_test.c) test/unit/main.c test/unit/scripted.c \
	$(CORE_SOURCES) dapl/verbs/limits.c dapl/verbs/status.c openib_cm/refusal.c

# It checks its locks in every build, so it has objects of its own.
$(BUILD)/obj/checked/%.o: %.c | have-build-packages
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -O0 -DDAPL_CHECK_LOCKS $(DEPEND) -c -o $@ $<

$(BUILD)/test/unit: $(call objects,$(addprefix checked/,$(UNIT_SOURCES))) $(TEST_RUNNER) $(LIBDAT)
	$(call link_test,-lrdmacm)

$(BUILD)/test/state-diagram: $(call objects,test/unit/state_diagram.c dapl/ep/connection/table.c)
	$(call link_program,)
