#pragma once

// The whole host API. It is C++17 and needs no GPU toolkit; device code includes kernelscope/kernel.cuh.

#include "kernelscope/codec.hpp"
#include "kernelscope/compare.hpp"
#include "kernelscope/dims.hpp"
#include "kernelscope/dtype.hpp"
#include "kernelscope/dtype_of.hpp"
#include "kernelscope/error.hpp"
#include "kernelscope/narrow_float.hpp"
#include "kernelscope/scalar.hpp"
#include "kernelscope/stream.hpp"
#include "kernelscope/summarize.hpp"
#include "kernelscope/view.hpp"
