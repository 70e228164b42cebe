# test/conformance/module.mk builds the suite itself. This helper must not be linked with libdat2.
$(BUILD)/test/faults: | $(BUILD)/test/unload
$(BUILD)/test/unload: $(call objects,test/faults/unload/unload.c)
	$(call link_program)
