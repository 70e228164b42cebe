BENCH_PROGRAMS += $(BUILD)/test/connect-rate

$(BUILD)/test/connect-rate: $(call objects,test/bench/connect_rate.c test/bench/connect_floor.c \
		test/programs/common/program.c test/programs/common/adapter.c) $(LIBDAT)
	$(call link_program,-libverbs)
