#!/bin/sh
# Unpacks the arm64 builds of Highway, {fmt}, zlib and GoogleTest into a folder, and leaves the system's packages alone.
set -eu

folder=$(realpath -m "${1:?usage: fetch_arm_libraries.sh FOLDER}")
[ ! -d "$folder/usr" ] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/root" "$folder"
cd "$work"

apt_for_arm() {
  apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
    -o Dir::State::Lists="$work/lists" -o Dir::State::Status=/dev/null -o Dir::Cache="$work" "$@"
}
apt_for_arm update
apt_for_arm download libhwy1 libhwy-dev libfmt9 libfmt-dev zlib1g-dev libgtest-dev libgmock-dev
for package in ./*.deb; do
  dpkg-deb --extract "$package" root
done
# This link points into the system. Without it the static zlib is found.
rm root/usr/lib/aarch64-linux-gnu/libz.so
mv root/usr "$folder"
