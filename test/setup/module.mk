TEST_PROGRAMS += $(BUILD)/test/try-open
CHECK_PACKAGES += jq
TEST_PACKAGES += git clang man-db gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user

$(BUILD)/test/try-open: $(call objects,test/setup/try_open.c) | $(LIBDAT)
	$(call link_program,-ldl)
