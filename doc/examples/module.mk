TEST_PROGRAMS += $(BUILD)/test/hello $(BUILD)/test/epoll_server

$(BUILD)/test/hello $(BUILD)/test/epoll_server: $(BUILD)/test/%: $(BUILD)/obj/doc/examples/%.o $(LIBDAT)
	$(call link_program)
