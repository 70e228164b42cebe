include test/ucm/sources.mk
FUZZ_SOURCES_ucm_lookup := test/ucm/fuzzing.c $(UCM_SIM_SOURCES)
FUZZ_LIBS_ucm_lookup := $(UCM_SIM_LIBS)
