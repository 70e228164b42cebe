# A fuzz target is NAME.c, which defines LLVMFuzzerTestOneInput, and NAME.mk, which sets
# FUZZ_SOURCES_NAME to the library sources it needs and perhaps FUZZ_LIBS_NAME.
# It may also have seeds/NAME/ and NAME.dict. test/fuzz/run builds and runs them.

FUZZ_CC ?= clang
FUZZ_PACKAGES := clang libclang-rt-dev
FUZZ_TARGETS := $(filter-out module,$(basename $(notdir $(wildcard test/fuzz/*.mk))))
TEST_PACKAGES += $(FUZZ_PACKAGES)
include $(FUZZ_TARGETS:%=test/fuzz/%.mk)

fuzz_cflags = -std=c11 -pthread -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

$(BUILD)/obj/fuzzing/%.o: %.c | have-build-packages
	@mkdir -p $(@D)
	$(call say,CC)$(FUZZ_CC) $(ALL_CPPFLAGS) $(fuzz_cflags) -fsanitize=fuzzer-no-link \
		$(DEPEND) -c -o $@ $<

$(foreach name,$(FUZZ_TARGETS),$(eval $(BUILD)/fuzz/$(name): \
	$(call objects,$(addprefix fuzzing/,test/fuzz/$(name).c $(FUZZ_SOURCES_$(name))))))

$(FUZZ_TARGETS:%=$(BUILD)/fuzz/%):
	@mkdir -p $(@D)
	$(call say,LD)$(FUZZ_CC) $(fuzz_cflags) -fsanitize=fuzzer -o $@ $^ $(FUZZ_LIBS_$(@F))

# make fuzz [FUZZ=NAME] [FUZZ_SECONDS=900]
FUZZ_SECONDS ?= 900
.PHONY: fuzz
fuzz:
	@$(call install_packages,$(BUILD_PACKAGES) $(FUZZ_PACKAGES))
	@BUILD=$(abspath $(BUILD)) test/fuzz/run --seconds $(FUZZ_SECONDS) $(FUZZ)
