#pragma once

// Marks a function that both the processor's kernels and a GPU's call.
#ifdef __CUDACC__
#define LOCKSTEP_EVERYWHERE __host__ __device__
#else
#define LOCKSTEP_EVERYWHERE
#endif
