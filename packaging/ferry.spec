# Wraps the files of the tarball. scripts/package defines ferry_version and ferry_tree.

# The files are finished, and may be for another processor than this machine's tools know.
%global __os_install_post %{nil}
%global debug_package %{nil}
%global _build_id_links none
# Every rpm reads this compression.
%global _binary_payload w9.gzdio

Name: ferry
Version: %{ferry_version}
Release: 1
Summary: One-sided communication component for Open MPI
License: BSD-3-Clause
# No program links to the plugin.
AutoProv: no

%description
After "module load ferry", ferry serves the MPI windows of unchanged programs,
with any Open MPI that it supports. ferry-info says whether it is in use, and
which transports work.

%install
mkdir -p "%{buildroot}/opt" "%{buildroot}/usr/share/modulefiles/ferry"
cp -a "%{ferry_tree}" "%{buildroot}/opt/ferry"
ln -sr "%{buildroot}/opt/ferry/modulefiles/ferry/%{version}" "%{buildroot}/usr/share/modulefiles/ferry"

%files
%docdir /opt/ferry/doc
/opt/ferry
/usr/share/modulefiles/ferry
