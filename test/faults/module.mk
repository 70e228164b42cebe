# test/conformance/module.mk builds the suite itself. This helper must not be linked with libdat2.
$(BUILD)/test/faults: | $(BUILD)/test/unload
$(BUILD)/test/unload: $(call objects,test/faults/unload/unload.c)
	$(call link_program)

TEST_PROGRAMS += $(BUILD)/test/siw-control
$(BUILD)/test/siw-control: $(call objects,test/faults/siw/control.c)
	$(call link_program,-lrdmacm -libverbs)
