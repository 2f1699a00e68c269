/* Every kernel's parameters, with their defaults. The shaders and runtime/gpu both include this list. A parameter's
 * number comes from its line, and in Vulkan it is a specialisation constant. "By slot" means one for each buffer. */

/* The walk: a thread's index becomes coordinates, innermost first, and so an offset into each buffer. */
PARAMETER(COUNT, 1)         /* Of the items to walk. */
PARAMETER_8(SIZES, 1)
PARAMETER_8(STRIDES0, 0)
PARAMETER_8(STRIDES1, 0)
PARAMETER_8(STRIDES2, 0)
PARAMETER_8(STRIDES3, 0)
PARAMETER(WIDTH, 1)         /* The length of the axis that is taken four at a time. */
PARAMETER_4(ACROSS, 0)      /* By slot: that axis's stride. */
PARAMETER(QUADS, 0)         /* A bit by slot: whether four such elements are one aligned access. */
PARAMETER(HALVES, 0)        /* A bit by slot: whether it holds FP16. */

PARAMETER(KIND, 0)          /* A tern_reduction, tern_pool_kind, tern_pad_mode or the like. */
PARAMETER(STAGE, 0)         /* Which of a kernel's jobs to do. */
PARAMETER(INTEGERS, 0)
PARAMETER(OPTIONAL, 0)      /* A bit by slot: whether an optional operand is there. */
PARAMETER_4(PLACES, 0)      /* Where the parts of a packed buffer start, in words. */
PARAMETER_4(REALS, 0)       /* The bits of real-valued parameters. */
PARAMETER_4(SWITCHES, 0)

/* Lines along one axis. */
PARAMETER(LENGTH, 1)
PARAMETER_4(ALONG, 0)       /* By slot: that axis's stride. */
PARAMETER(LANES, 1)         /* Threads that share a line. */
PARAMETER(LANES_ADJACENT, 0)
PARAMETER(PART, 1)          /* Elements in each part of a long line. */
PARAMETER(PARTS, 1)
PARAMETER(LIMIT, 1)

/* A map's program: function | on_integers << 8 | target << 12 | sources << 16, 20 and 24; and its immediates. */
PARAMETER_8(CODE_LOW, 0)
PARAMETER_8(CODE_HIGH, 0)
PARAMETER_8(FIRST_LOW, 0)
PARAMETER_8(FIRST_HIGH, 0)
PARAMETER_8(SECOND_LOW, 0)
PARAMETER_8(SECOND_HIGH, 0)
PARAMETER_8(THIRD_LOW, 0)
PARAMETER_8(THIRD_HIGH, 0)

/* Padding, innermost axis first. */
PARAMETER_8(BEFORE, 0)
PARAMETER_8(INNER_SIZES, 1)

/* The image in slot 0, and a window on it: height, then width. */
PARAMETER_2(IMAGE, 1)
PARAMETER_2(IMAGE_STRIDES, 0)
PARAMETER(IMAGES, 1)
PARAMETER(IMAGE_GAP, 0)     /* The stride between images. */
PARAMETER_2(KERNEL, 1)
PARAMETER_2(STRIDE, 1)
PARAMETER_2(DILATION, 1)
PARAMETER_2(PAD, 0)
PARAMETER_2(PAD_END, 0)

/* Matrix products. COUNT is the number of rows, and WIDTH of columns. */
PARAMETER(DEPTH, 0)
PARAMETER(CHANNELS, 1)      /* Of the depth, in each tap. */
PARAMETER(POINTWISE, 0)
PARAMETER(GROUPS, 1)
PARAMETER_4(GROUP_STRIDES, 0)
PARAMETER(COLUMN_THREADS, 16)
PARAMETER(THREAD_ROWS, 8)
PARAMETER(SUBGROUPS, 4)
PARAMETER(MATRIX_ROWS, 16)
PARAMETER(MATRIX_COLUMNS, 16)
PARAMETER(MATRIX_DEPTH, 16)
PARAMETER(HAS_BIAS, 0)
PARAMETER(ACTIVATION, 0)
PARAMETER(RESIDUAL_LAST, 0)

/* A camera's frame; see tern_image_params. A component is its offset, row stride, step, and a bit for each shift. */
PARAMETER_2(CORNER, 0)
PARAMETER_2(SCALED, 1)
PARAMETER_4(COMPONENT0, 0)
PARAMETER_4(COMPONENT1, 0)
PARAMETER_4(COMPONENT2, 0)
PARAMETER_8(CHROMA, 0)
PARAMETER_4(MIX0, 0)
PARAMETER_4(MIX1, 0)
PARAMETER_4(MIX2, 0)
PARAMETER_4(FILL, 0)
