# Each target first installs what it needs; see docs/building.md.
SETUP := tools/setup
RUN := $(SETUP)/env
BUILD := build/release
DEMO := build/demo
BUILD_PACKAGES := clang cmake ninja-build python3 libc6-dev ca-certificates xz-utils
VULKAN_PACKAGES := libvulkan1 mesa-vulkan-drivers
CMAKE_OPTIONS :=

.PHONY: all tools cross source-release image-test wheel gstreamer demo demo-tracking test-tools test test-all \
    bench bench-arm bench-decoder bench-gpu bench-vulkan clean
.NOTPARALLEL:
.DELETE_ON_ERROR:

all: $(BUILD)/build.ninja
	@$(RUN) cmake --build $(BUILD) --target libtern.a tern_command tern_selftest

tools:
	@$(SETUP)/packages $(BUILD_PACKAGES)
	@$(SETUP)/compiler
	@$(SETUP)/conda glslang glslang || $(SETUP)/packages glslang-tools # conda-forge's has cooperative matrices.
	@$(SETUP)/sources

$(BUILD)/build.ninja:
	@$(MAKE) --no-print-directory tools
	@$(RUN) cmake --preset release -C .deps/sources.cmake --log-level=WARNING $(CMAKE_OPTIONS)

wheel: $(BUILD)/build.ninja
	@$(RUN) cmake --build $(BUILD) --target wheel
	@ls $(BUILD)/*.whl

gstreamer: $(BUILD)/build.ninja
	@$(SETUP)/packages pkg-config libgstreamer-plugins-base1.0-dev gstreamer1.0-tools gstreamer1.0-plugins-base \
	    gstreamer1.0-plugins-good
	@$(RUN) cmake -B $(BUILD) -DTERN_GSTREAMER=ON --log-level=WARNING >/dev/null || { \
	    $(RUN) cmake -B $(BUILD) -DTERN_GSTREAMER=OFF -U '*GSTREAMER_*' >/dev/null; exit 1; } # So that `make` still works.
	@$(RUN) cmake --build $(BUILD) --target gsttern

test-tools: $(BUILD)/build.ninja
	@$(SETUP)/packages libcriterion-dev $(VULKAN_PACKAGES) vulkan-validationlayers
	@$(SETUP)/packages "$$($(SETUP)/sanitizer-package)"
	@$(RUN) cmake -B $(BUILD) -DTERN_BUILD_TESTS=ON --log-level=WARNING $(CMAKE_OPTIONS) >/dev/null

# Most of the time goes to a software Vulkan driver, which compiles kernels for each new shape. So `test` takes an
# eighth of the seeds, and has that driver skip its optimiser.
test: export TERN_TEST_SHARE ?= 8
test: export GALLIVM_PERF ?= nopt
test test-all: test-tools
	@$(RUN) cmake --build $(BUILD)
	@$(RUN) $(BUILD)/tests/tern_tests --list | grep -c '^backend:' >/dev/null # Criterion passes if it finds no tests.
	@$(RUN) $(BUILD)/tests/tern_tests --timeout 900 --tap=$(BUILD)/tests.tap

# make cross BOARD=jetson-tx2 [BACKENDS=cuda,cpu] [DECODERS=0] [GSTREAMER=1] [STATIC=1] [GCC=1] [SYSROOT=DIR]
# See docs/shipping.md.
BOARD :=
BACKENDS :=
CROSS := build/aarch64$(if $(GCC),-gcc)$(if $(SYSROOT),-$(notdir $(abspath $(SYSROOT))))
DELIVERY := build/$(basename $(notdir $(BOARD)))$(if $(STATIC),-static,$(if $(BACKENDS),-small))$(if $(GCC),-gcc)
comma := ,
BACKEND_LIST := $(or $(subst $(comma), ,$(BACKENDS)),cuda vulkan cpu)
on_if = $(if $(1),ON,OFF)
CROSS_OPTIONS = -DTERN_BOARD=$(if $(wildcard $(BOARD)),$(abspath $(BOARD)),$(BOARD)) \
    -DTERN_CUDA=$(call on_if,$(filter cuda,$(BACKEND_LIST))) -DTERN_VULKAN=$(call on_if,$(filter vulkan,$(BACKEND_LIST))) \
    -DTERN_ONE_GPU=$(call on_if,$(BACKENDS)) -DTERN_DECODERS=$(call on_if,$(filter-out 0,$(or $(DECODERS),1))) \
    -DTERN_UNWIND_TABLES=$(if $(BACKENDS)$(STATIC),OFF,ON) \
    -DTERN_STATIC=$(call on_if,$(STATIC)) -DTERN_TARGET_GCC=$(call on_if,$(GCC)) -DTERN_TARGET_SYSROOT=$(abspath $(SYSROOT)) \
    -DTERN_GSTREAMER=$(call on_if,$(GSTREAMER)) -DTERN_GSTREAMER_ROOT=$(abspath .deps/roots/gstreamer-arm64)
cross:
	@[ -f "boards/$(BOARD).ini" ] || [ -f "$(BOARD)" ] || { \
	    echo "Give BOARD=FILE, or one of:" $(basename $(notdir $(wildcard boards/*.ini))) >&2; exit 2; }
	@[ -z "$(filter-out cuda vulkan cpu,$(BACKEND_LIST))" ] || { echo "BACKENDS takes cuda, vulkan and cpu" >&2; exit 2; }
	@$(MAKE) --no-print-directory tools
	@$(SETUP)/packages lld binutils-aarch64-linux-gnu
	@$(if $(SYSROOT),true,$(SETUP)/conda aarch64 gxx_impl_linux-aarch64=14.3 sysroot_linux-aarch64=2.17)
	@$(if $(GSTREAMER),$(SETUP)/root --alone gstreamer-arm64 bookworm arm64 libglib2.0-0 libglib2.0-dev libgstreamer1.0-0 \
	    libgstreamer1.0-dev libgstreamer-plugins-base1.0-0 libgstreamer-plugins-base1.0-dev >/dev/null)
	@$(RUN) cmake --preset aarch64 -B $(CROSS) -C .deps/sources.cmake --log-level=WARNING $(CROSS_OPTIONS) $(CMAKE_OPTIONS) >/dev/null
	@$(RUN) cmake --build $(CROSS)
	@$(RUN) tools/ship/deliver $(CROSS) $(DELIVERY)

image-test:
	@$(MAKE) --no-print-directory cross BOARD=jetson-tx2 >/dev/null
	@$(SETUP)/python .ci/requirements.txt -m pytest -q tests/guest

source-release: all
	@$(SETUP)/packages git
	@$(RUN) tools/ship/source-release $(BUILD) build

CLASSIFY := $(BUILD)/tern classify $(DEMO)/resnet50.onnx $(DEMO)/photo.png
demo: all $(DEMO)/resnet50.onnx
	@echo "==> Classifying $(DEMO)/photo.png on the CPU"
	@$(CLASSIFY) --backend cpu
	@echo "==> Finding objects in $(DEMO)/scene.png, and drawing them in $(DEMO)/boxes.png"
	@$(BUILD)/tern detect $(DEMO)/detr.onnx $(DEMO)/scene.png --score 0.8 --output $(DEMO)/boxes.png
	@$(SETUP)/packages $(VULKAN_PACKAGES)
	@echo "==> Classifying again, on Vulkan. Without a GPU this runs on a software driver, which can take half a minute"
	@$(RUN) $(CLASSIFY) --backend vulkan --cache $(DEMO)/cache || [ $$? = 4 ]

demo-tracking: all $(DEMO)/resnet50.onnx
	@$(SETUP)/python tools/demo/requirements.txt tools/demo/animate.py $(BUILD)/tern $(DEMO)/detr.onnx \
	    $(DEMO)/scene.png $(DEMO)/tracking.gif

$(DEMO)/resnet50.onnx: tools/demo/prepare.py tools/demo/network.py
	@$(SETUP)/python tools/demo/requirements.txt tools/demo/prepare.py $(DEMO)

# See docs/performance.md.
BENCH := $(SETUP)/python tools/bench/requirements.txt
NETWORKS := build/networks
MODELS := $(patsubst %,$(NETWORKS)/%.onnx,resnet50 resnet18 resnext50 mobilenet_v2 mobilenet_v3 efficientnet_b0 \
    shufflenet_v2 deeplabv3 yolov5s yolov8n vit_tiny crnn)
DETECTOR :=
POLICY :=
$(NETWORKS)/%.onnx: tools/bench/networks.py tools/bench/layers.py
	@$(BENCH) $< $@

bench: all wheel $(MODELS)
	@$(SETUP)/packages $(VULKAN_PACKAGES)
	@$(RUN) cmake --build $(BUILD) --target peak >/dev/null
	@$(BENCH) tools/bench/run.py $(MODELS) $(BENCH_OPTIONS)
	@$(BENCH) tools/bench/growth.py $(BUILD)/tern
	@$(BENCH) tools/bench/threads.py $(BUILD)/tern $(MODELS)
	@$(BENCH) tools/bench/plans.py $(BUILD)/tern $(BUILD)/*.whl
	@$(if $(DETECTOR),$(BENCH) tools/bench/frames.py $(BUILD)/tern $(DETECTOR))
	@$(if $(POLICY),$(BENCH) tools/bench/python_call.py $(BUILD)/tern $(BUILD)/*.whl $(POLICY))

bench-decoder: all wheel
	@$(SETUP)/python tools/bench/decoder_requirements.txt tools/bench/decoder.py $(BUILD)/*.whl build/decoder

bench-arm:
	@$(MAKE) --no-print-directory cross BOARD=generic STATIC=1 >/dev/null
	@$(MAKE) --no-print-directory cross BOARD=generic STATIC=1 GCC=1 >/dev/null
	@$(SETUP)/packages qemu-user
	@$(SETUP)/conda llvm llvm-tools=22
	@cd tools/bench && ../setup/python arm/requirements.txt -m arm \
	    ../../build/aarch64/tern --gcc ../../build/aarch64-gcc/tern $(BENCH_OPTIONS)

VULKAN_MODELS := $(patsubst %,$(NETWORKS)/%.onnx,resnet50 yolov8n mobilenet_v2)
bench-vulkan: all $(VULKAN_MODELS)
	@$(MAKE) --no-print-directory cross BOARD=generic >/dev/null
	@$(RUN) cmake --build $(CROSS) --target compile_shaders dispatch_spy >/dev/null
	@$(RUN) cmake --build $(BUILD) --target compile_shaders >/dev/null
	@$(BENCH) tools/bench/vulkan.py $(CROSS)/tools/compile_shaders $(VULKAN_MODELS) \
	    --native $(BUILD)/tools/compile_shaders --ncnn $(CROSS)/tools/libdispatch_spy.so $(BENCH_OPTIONS)

bench-gpu: all test-tools
	@$(RUN) cmake --build $(BUILD) --target cuda_fast_tx2 cuda_fast_orin
	@$(SETUP)/python .ci/requirements.txt tools/bench/gpu.py

clean:
	rm -rf build
