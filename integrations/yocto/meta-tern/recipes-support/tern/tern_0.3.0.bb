SUMMARY = "Runs ONNX models on robots"
DESCRIPTION = "A static C library that runs ONNX models on the CPU, CUDA or Vulkan, with its commands, \
               its self-test and a GStreamer element."
SECTION = "libs"
LICENSE = "BSD-2-Clause & BSD-3-Clause & Apache-2.0 & IJG & Libpng & MIT & Zlib"
LIC_FILES_CHKSUM = "file://LICENSE;md5=2bbffbe9c665feadd0196a4c28013fa1"

DEPENDS = "xz-native"

# `make source-release` writes this archive. Put it in the folder "files" beside this recipe.
SRC_URI = "file://${BP}.tar.gz"

inherit cmake pkgconfig python3native systemd

# meta-tegra's machines have the override "tegra".
PACKAGECONFIG ??= "gstreamer ${@bb.utils.filter('DISTRO_FEATURES', 'vulkan', d)} decoders"
# nooelint: oelint.vars.specific
PACKAGECONFIG:append:tegra = " cuda"

# tern opens each driver by its name, so none is needed to build it.
PACKAGECONFIG[cuda] = "-DTERN_CUDA=ON,-DTERN_CUDA=OFF,,tegra-libraries-cuda"
PACKAGECONFIG[vulkan] = "-DTERN_VULKAN=ON,-DTERN_VULKAN=OFF,,vulkan-loader"
PACKAGECONFIG[decoders] = "-DTERN_DECODERS=ON,-DTERN_DECODERS=OFF"
PACKAGECONFIG[gstreamer] = "-DTERN_GSTREAMER=ON,-DTERN_GSTREAMER=OFF,gstreamer1.0 gstreamer1.0-plugins-base"

# A built-in profile's name, or the path of your own. Left empty, the board is recognised at run time.
TERN_BOARD ?= ""

EXTRA_OECMAKE += "-DTERN_BOARD=${TERN_BOARD} -DTERN_SYSTEMD_UNIT_DIR=${systemd_system_unitdir} -DTERN_NVCC=OFF"

COMPATIBLE_HOST = "(aarch64|x86_64).*-linux.*"

SYSTEMD_SERVICE:${PN} = "tern-selftest.service"
SYSTEMD_AUTO_ENABLE = "disable"

PACKAGES =+ "${PN}-gstreamer"
FILES:${PN}-gstreamer += "${libdir}/gstreamer-1.0"
FILES:${PN} += "${systemd_system_unitdir}"

RDEPENDS:${PN} += "bash"
