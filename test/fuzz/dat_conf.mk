FUZZ_SOURCES_dat_conf := dat/conf.c dat/entry.c dat/text.c
