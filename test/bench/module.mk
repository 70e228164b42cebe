# test/bench/run builds these itself: they need packages that the tests do not.
BENCH_PROGRAMS += $(BUILD)/test/message-cost $(BUILD)/test/machine-limits $(BUILD)/test/patterns
BENCH_PACKAGES += gnuplot-nox libfabric-bin
LINT_PACKAGES += valgrind

-include test/bench/connect.mk

.PHONY: bench-programs
bench-programs: all $(BENCH_PROGRAMS)

# It also runs on upstream's libdat2, so it links nothing that needs ours.
$(BUILD)/test/message-cost: $(call objects,test/bench/message_cost.c test/programs/common/program.c) $(LIBDAT)
	$(call link_program,-libverbs)

$(BUILD)/test/machine-limits: $(call objects,test/bench/machine_limits.c test/programs/common/program.c) $(LIBDAT)
	$(call link_program)

$(BUILD)/test/patterns: $(call objects,test/bench/patterns.c test/bench/ranks.c test/programs/common/program.c) $(LIBDAT)
	$(call link_program)
