# `make rpm` installs the Enterprise Linux 8 build in %%{staged}, and this packs it. It holds on any
# distribution's rpmbuild, so it names directories and the payload's format itself.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _binary_payload w9.gzdio
%global _build_id_links none

Name: dapl-ng
Version: %{our_version}
Release: 1
Summary: uDAPL 2.0, the DAT API for RDMA
License: Unspecified
Provides: dapl = %{version}-%{release}
Provides: dapl%{?_isa} = %{version}-%{release}
Obsoletes: dapl < 3

%description
The registry and the rdma_cm, UD and soft providers of dapl-ng. They take the
place of dapl, and programs built against it run unchanged.

%package devel
Summary: uDAPL 2.0, the DAT API for RDMA (development files)
Requires: %{name} = %{version}-%{release}
Provides: dapl-devel = %{version}-%{release}
Obsoletes: dapl-devel < 3

%description devel
The DAT headers with their licence, dat2.pc, and a manual page for each call.

%package utils
Summary: uDAPL 2.0, the DAT API for RDMA (programs)
Requires: %{name} = %{version}-%{release}
Provides: dapl-utils = %{version}-%{release}
Obsoletes: dapl-utils < 3

%description utils
datinfo says which adapters are usable, dtest checks a connection, datcheck
tests an adapter, and dapltest measures it.

%install
cp -a %{staged}/usr %{buildroot}
# Older versions of rpmbuild look for sonames only in executable files.
chmod 755 %{buildroot}/usr/lib64/*.so.2.*
install -D -m 644 -t %{buildroot}/usr/share/doc/dapl-ng README.md
find doc -maxdepth 1 \( -name '*.md' -o -name '*.svg' \) \
    -exec install -D -m 644 -t %{buildroot}/usr/share/doc/dapl-ng/doc {} +

%files
/usr/lib64/lib*.so.2*
/usr/share/dapl-ng
%doc /usr/share/man/man5/*
# None is needed. Owning the two places keeps the file that dapl leaves behind.
%ghost %config(noreplace) %attr(644,root,root) /etc/dat.conf
%ghost %config(noreplace) %attr(644,root,root) /etc/rdma/dat.conf

%files devel
/usr/include/dat2
/usr/lib64/libdat2.so
/usr/lib64/pkgconfig/dat2.pc
%doc /usr/share/man/man3/*

%files utils
/usr/bin/*
%doc /usr/share/man/man1/*
%doc /usr/share/doc/dapl-ng
