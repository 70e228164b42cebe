# The Debian packages that each target needs. A module.mk adds those that only it uses.

BUILD_PACKAGES := gcc libc6-dev libdapl-dev libibverbs-dev librdmacm-dev
CHECK_PACKAGES = $(BUILD_PACKAGES) check pkg-config dapl2-utils iproute2
TEST_PACKAGES = $(CHECK_PACKAGES) qemu-system-x86 busybox-static cpio kmod xz-utils \
	ibverbs-providers
BENCH_PACKAGES = $(TEST_PACKAGES) valgrind
LINT_PACKAGES = $(CHECK_PACKAGES) clang-format clang-tidy shellcheck

install_packages = mk/install-packages $(sort $(1))

# Asks the compiler, not dpkg, so that plain `make` works on any distribution.
.PHONY: have-build-packages
have-build-packages:
	@missing=; \
	for need in stdio.h:libc6-dev dat2/udat.h:libdapl-dev infiniband/verbs.h:libibverbs-dev \
		rdma/rdma_cma.h:librdmacm-dev; do \
		$(CC) $(ALL_CPPFLAGS) -E -include "$${need%:*}" -xc /dev/null >/dev/null 2>&1 || \
			missing="$$missing $${need#*:}"; \
	done; \
	command -v $(firstword $(CC)) >/dev/null || missing=" $(firstword $(CC))$$missing"; \
	[ -z "$$missing" ] || { \
		echo "Missing packages:$$missing. Install them, or let 'make run' do it." >&2; exit 1; }
