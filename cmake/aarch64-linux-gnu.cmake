# Cross-compiles for 64-bit ARM with Debian's compiler, and runs the tests on an emulated CPU that has only NEON.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# The dynamic build of qemu has plugin hooks, which abort when a forked child starts a thread.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64-static -cpu cortex-a72 -L /usr/aarch64-linux-gnu)
