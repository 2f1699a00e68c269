/* The CPU back end: XNNPACK's convolutions, and tern's own vector kernels. */
#ifndef TERN_CPU_BACKEND_H
#define TERN_CPU_BACKEND_H

#include "plan/backend.h"

extern const tern_backend tern_cpu_backend;

#endif
