TEST_PROGRAMS += $(BUILD)/test/unit $(BUILD)/test/state-diagram

# The core over a scripted transport and connection manager, with the verbs code that calls no device.
$(BUILD)/test/unit: $(call objects,$(wildcard test/unit/*_test.c) test/unit/main.c test/unit/scripted.c \
		$(CORE_SOURCES) dapl/verbs/limits.c dapl/verbs/status.c openib_cm/refusal.c) $(TEST_RUNNER) $(LIBDAT)
	$(call link_test,-lrdmacm)

$(BUILD)/test/state-diagram: $(call objects,test/unit/state_diagram.c dapl/ep/table.c)
	$(call link_program,)
