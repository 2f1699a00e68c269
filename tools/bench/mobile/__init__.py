"""What `make bench-vulkan` needs to count shaders on Mesa's drivers for mobile GPUs."""
