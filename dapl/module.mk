# A provider is CORE_SOURCES, a transport and a connection manager.
UTIL_SOURCES := $(wildcard dapl/util/*.c)
CORE_SOURCES := $(wildcard $(patsubst %,dapl/%/*.c,provider inspect listen ep ep/* evd memory base)) $(UTIL_SOURCES)
VERBS_SOURCES := $(wildcard dapl/verbs/*.c)
