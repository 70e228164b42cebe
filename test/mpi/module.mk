TEST_PROGRAMS += $(BUILD)/test/mpi
MPI_SOURCES := $(wildcard test/mpi/*.c) $(patsubst %,test/programs/common/%.c,adapter pattern program)

$(BUILD)/test/mpi: $(call objects,$(MPI_SOURCES)) $(LIBDAT)
	$(call link_program)
