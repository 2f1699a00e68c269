################################################################################
#
# tern
#
################################################################################

TERN_VERSION = 0.3.0
TERN_SITE = $(call qstrip,$(BR2_PACKAGE_TERN_SITE))
TERN_SITE_METHOD = file
TERN_LICENSE = MIT, BSD-2-Clause, BSD-3-Clause, Apache-2.0, IJG, Libpng, Zlib
TERN_LICENSE_FILES = LICENSE
TERN_INSTALL_STAGING = YES
TERN_SUPPORTS_IN_SOURCE_BUILD = NO
TERN_DEPENDENCIES = host-python3 host-xz

TERN_CONF_OPTS = \
	-DTERN_BOARD=$(BR2_PACKAGE_TERN_BOARD) \
	-DTERN_CUDA=$(if $(BR2_PACKAGE_TERN_CUDA),ON,OFF) \
	-DTERN_VULKAN=$(if $(BR2_PACKAGE_VULKAN_LOADER),ON,OFF) \
	-DTERN_NVCC=OFF \
	-DPython_EXECUTABLE=$(HOST_DIR)/bin/python3 \
	-DBUILD_SHARED_LIBS=OFF

ifeq ($(BR2_PACKAGE_GST1_PLUGINS_BASE),y)
TERN_DEPENDENCIES += host-pkgconf gstreamer1 gst1-plugins-base
TERN_CONF_OPTS += -DTERN_GSTREAMER=ON
endif

$(eval $(cmake-package))
