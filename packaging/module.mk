# make install, uninstall, deb, dist and rpm. doc/installing.md describes the settings.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

installer = DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' LIBDIR='$(LIBDIR)' VERSION=$(VERSION) \
	DAT_HEADERS='$(dat_headers)' \
	packaging/install $(1) $(LIBRARIES) $(PROGRAMS) $(wildcard doc/man/*.[1-9]) dat/ng.h

DEB_PACKAGES = $(BUILD_PACKAGES) build-essential debhelper
RPM_PACKAGES = $(BUILD_PACKAGES) rpm
TEST_PACKAGES += $(DEB_PACKAGES) $(RPM_PACKAGES) environment-modules

.PHONY: install uninstall deb el8 dist rpm
install: all
	@$(call installer,install)

uninstall:
	@$(call installer,uninstall)

# dpkg-buildpackage litters its source tree and the directory above, so it gets a copy.
deb:
	@$(call install_packages,$(DEB_PACKAGES))
	rm -rf $(BUILD)/deb && mkdir -p $(BUILD)/deb/source
	cp -R $(filter-out build $(BUILD),$(wildcard *)) $(BUILD)/deb/source
	cp -R packaging/debian $(BUILD)/deb/source
	cd $(BUILD)/deb/source && env -u MAKEFLAGS -u BUILD dpkg-buildpackage -b -us -uc
	rm -rf $(BUILD)/deb/source
	@ls $(BUILD)/deb/*.deb

## The tarball and the RPMs share one build, for Enterprise Linux 8 and anything newer.

el8 := $(abspath $(BUILD))/el8
# The symbol versions of 8.4: glibc 2.28 and rdma-core 32.
EL8_VERSIONS := GLIBC_2.28 IBVERBS_1.11 RDMACM_1.3
# A conda prefix with that glibc, and an rdma-core built for it. Empty means this machine's own.
EL8_ROOT ?= $(el8)/root
el8_sysroot = $(EL8_ROOT)/$(shell uname -m)-conda-linux-gnu/sysroot
# Debian's gcc looks beside itself before it looks in the sysroot, unless -B says otherwise.
el8_flags = CPPFLAGS='--sysroot=$(el8_sysroot) -isystem $(EL8_ROOT)/include $(CPPFLAGS)' \
	LDFLAGS='--sysroot=$(el8_sysroot) -B$(el8_sysroot)/usr/lib64 -L$(EL8_ROOT)/lib -Wl,-z,defs \
		-Wl,-rpath-link,$(EL8_ROOT)/lib:$(el8_sysroot)/lib64 $(LDFLAGS)'
el8_settings = $(PARALLEL) BUILD=$(BUILD)/el8 DAT_HEADERS=$(el8)/include $(if $(EL8_ROOT),$(el8_flags))

$(EL8_ROOT)/include/infiniband/verbs.h:
	@command -v micromamba >/dev/null || { echo "Please install micromamba, which fetches glibc 2.28" \
		"to build against. On Enterprise Linux 8 itself, add EL8_ROOT= instead." >&2; exit 1; }
	micromamba create -q -y -p $(EL8_ROOT) --override-channels -c conda-forge \
		sysroot_linux-$(subst x86_,,$(shell uname -m))=2.28 rdma-core=53

el8: have-build-packages $(if $(EL8_ROOT),$(EL8_ROOT)/include/infiniband/verbs.h)
	@packaging/copy-dat-headers '$(or $(dat_headers),/usr/include)' $(el8)/include
	@$(MAKE) $(el8_settings) all
	@packaging/check-symbol-versions '$(EL8_VERSIONS)' \
		$(patsubst $(BUILD)/%,$(el8)/%,$(LIBRARIES) $(PROGRAMS))

dist_name = dapl-ng-$(VERSION)-$(shell uname -m)
dist_tree = $(el8)/staged/$(dist_name)

dist: el8
	@rm -rf $(dist_tree)
	@$(MAKE) $(el8_settings) install DESTDIR=$(dist_tree) PREFIX=/ LIBDIR=/lib >/dev/null
	@VERSION=$(VERSION) packaging/make-relocatable $(dist_tree)
	@tar -czf $(BUILD)/$(dist_name).tar.gz -C $(el8)/staged --owner=0 --group=0 --mode=go=u-w $(dist_name)
	@ls $(BUILD)/$(dist_name).tar.gz

rpm: el8
	@$(call install_packages,$(RPM_PACKAGES))
	@rm -rf $(el8)/staged/rpm $(BUILD)/rpm
	@$(MAKE) $(el8_settings) install DESTDIR=$(el8)/staged/rpm PREFIX=/usr LIBDIR=/usr/lib64 >/dev/null
	@rpmbuild --quiet -bb --build-in-place -D '_topdir $(el8)/rpmbuild' -D '_rpmdir $(abspath $(BUILD))/rpm' \
		-D '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' \
		-D 'staged $(el8)/staged/rpm' -D 'our_version $(VERSION)' packaging/dapl-ng.spec
	@ls $(BUILD)/rpm/*.rpm
