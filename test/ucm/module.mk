include test/ucm/sources.mk

TEST_PROGRAMS += $(addprefix $(BUILD)/test/,ucm-sim ucm-unit ucm-device ucm-fabric)

$(BUILD)/test/ucm-sim: $(call objects,test/ucm/simulate.c test/ucm/scenario.c $(UCM_SIM_SOURCES))
	$(call link_program,$(UCM_SIM_LIBS))

$(BUILD)/test/ucm-unit: $(TEST_RUNNER) $(call objects,$(UCM_SIM_SOURCES) openib_ucm/port.c \
		openib_ucm/scm/wire.c dapl/util/address.c \
		$(addprefix test/ucm/,unit.c port_test.c protocol_test.c scm_wire_test.c scenario.c))
	$(call link_test,$(UCM_SIM_LIBS) -libverbs)

$(BUILD)/test/ucm-device: $(call objects,test/ucm/device_test.c openib_ucm/protocol/wire.c) $(KIT)
	$(call link_test)

# spy.c says why it exports its symbols.
$(BUILD)/test/ucm-fabric: $(KIT) \
		$(call objects,$(addprefix test/ucm/,adapter_test.c scm_test.c upstream_test.c spy.c))
	$(call link_test,-rdynamic -Xlinker --no-as-needed -libverbs)
