# make install, uninstall and deb. doc/installing.md describes the settings.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib

installer = DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' LIBDIR='$(LIBDIR)' VERSION=$(VERSION) \
	packaging/install $(1) $(LIBRARIES) $(PROGRAMS) $(wildcard doc/man/*.[1-9]) dat/ng.h

DEB_PACKAGES = $(BUILD_PACKAGES) build-essential debhelper
TEST_PACKAGES += $(DEB_PACKAGES)

.PHONY: install uninstall deb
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
