include test/ucm/sources.mk
FUZZ_SOURCES_ucm_message := test/ucm/fuzzing.c $(UCM_SIM_SOURCES)
FUZZ_LIBS_ucm_message := $(UCM_SIM_LIBS)
