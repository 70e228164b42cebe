FUZZ_SOURCES_scm_stream := openib_ucm/scm/wire.c
