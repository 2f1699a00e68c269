include $(BR2_EXTERNAL_TERN_PATH)/package/tern/tern.mk
