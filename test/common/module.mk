PROGRAM_COMMON := $(call objects,$(wildcard test/common/*.c))
