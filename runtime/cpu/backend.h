/* The CPU back end: XNNPACK for the dense layers, and tern's vector kernels for the rest. */
#ifndef TERN_CPU_BACKEND_H
#define TERN_CPU_BACKEND_H

#include "plan/backend.h"

extern const tern_backend tern_cpu_backend;

#endif
