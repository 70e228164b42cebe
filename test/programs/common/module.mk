PROGRAM_COMMON := $(call objects,$(wildcard test/programs/common/*.c))
