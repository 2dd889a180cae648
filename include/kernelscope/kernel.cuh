#pragma once

// The whole device API, for nvcc and hipcc. It is C++17 and header-only. The .hpp files below also compile alone with a
// plain C++ compiler. To read what KS_LOG wrote, see kernelscope/kernel_log.hpp, which needs the compiled library.

#include "kernelscope/check.hpp"
#include "kernelscope/kernel/aligned_vector.hpp"
#include "kernelscope/kernel/divider.hpp"
#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/kernel/launch.cuh"
#include "kernelscope/kernel/log.cuh"
#include "kernelscope/kernel/memory.cuh"
#include "kernelscope/kernel/min_max.hpp"
#include "kernelscope/kernel/print.hpp"
#include "kernelscope/kernel/print_tile.cuh"
#include "kernelscope/kernel/reduce.cuh"
#include "kernelscope/kernel/search.hpp"
#include "kernelscope/kernel/shuffle.cuh"
#include "kernelscope/kernel/static_print.hpp"
#include "kernelscope/kernel/thread.cuh"
#include "kernelscope/kernel/vector_width.hpp"
#include "kernelscope/narrow_float.hpp"
