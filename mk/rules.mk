# How objects, libraries and programs are made. Settings: CC, CFLAGS, CPPFLAGS, LDFLAGS, and
#   SANITIZE=address,undefined   (give it a BUILD directory of its own)
#   LTO=                         to link without link-time optimisation

CFLAGS ?= -O2 -g
# The transport is bound to the core at link time; LTO folds the two into one data path.
LTO ?= $(if $(SANITIZE),,-flto$(if $(findstring clang,$(shell $(CC) --version 2>&1)),,=auto))
LTO := $(LTO)

sanitize = $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer)
ALL_CPPFLAGS = -I. -D_GNU_SOURCE -DDAPL_VERSION='"$(VERSION)"' $(CPPFLAGS)
ALL_CFLAGS = -std=c11 -Wall -Wextra -Wstrict-prototypes -pthread -fPIC $(sanitize) $(CFLAGS)
# Packing neighbouring counters into vectors costs the data path more than it saves.
LIBRARY_CFLAGS = -fvisibility=hidden -fno-plt -fno-tree-slp-vectorize $(LTO)
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
MAKEFLAGS += --no-builtin-rules
.DELETE_ON_ERROR:

say = $(if $(V),,@echo '  $(1) $@';)

# $(call objects,SOURCES)
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

$(foreach d,dat dapl openib_cm openib_ucm,$(BUILD)/obj/$(d)/%.o): OWN_CFLAGS = $(LIBRARY_CFLAGS)
$(BUILD)/obj/%.o: %.c | have-build-packages
	@mkdir -p $(@D)
	$(call say,CC)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) $(OWN_CFLAGS) -MMD -MP -c -o $@ $<

# Upstream's libraries have our sonames, so everything we link finds ours by $ORIGIN.
link = mkdir -p $(@D) && $(CC) $(ALL_CFLAGS) $(LTO) $(LDFLAGS) -o $@ $(filter %.o %.so.2,$^)

# Recipes: $(call link_library,SYMBOL_MAP,LIBS), $(call link_program,LIBS), $(call link_test,LIBS)
link_library = $(call say,LD)$(link) -shared -Wl,-soname,$(@F) -Wl,--version-script=$(1) \
	-Wl,-z,nodelete -Wl,-rpath,'$$ORIGIN' $(2)
link_program = $(call say,LD)$(link) -Wl,-rpath,'$$ORIGIN/../lib' $(1)
link_test = $(call link_program,$(1) $$(pkg-config --libs check))

LIBDAT := $(BUILD)/lib/libdat2.so.2
TEST_RUNNER := $(call objects,test/support/runner.c test/support/stderr.c)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
