FUZZ_SOURCES_soft_frames := test/fuzz/soft_bench.c $(SOFT_TRANSPORT_SOURCES) $(UTIL_SOURCES)
