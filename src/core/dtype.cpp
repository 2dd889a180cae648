#include "kernelscope/dtype.hpp"

#include <string>
#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope {
namespace {

constexpr std::pair<std::string_view, dtype> aliases[] = {
    {"float64", dtype::f64},
    {"fp64", dtype::f64},
    {"double", dtype::f64},
    {"float32", dtype::f32},
    {"fp32", dtype::f32},
    {"float", dtype::f32},
    {"float16", dtype::f16},
    {"fp16", dtype::f16},
    {"half", dtype::f16},
    {"bfloat16", dtype::bf16},
    {"float8_e4m3fn", dtype::e4m3fn},
    {"float8_e4m3fnuz", dtype::e4m3fnuz},
    {"float8_e5m2", dtype::e5m2},
    {"float8_e5m2fnuz", dtype::e5m2fnuz},
    {"float8_e8m0fnu", dtype::e8m0},
    {"float6_e2m3fn", dtype::e2m3},
    {"float6_e3m2fn", dtype::e3m2},
    {"float4_e2m1fn", dtype::e2m1},
    {"int4", dtype::i4},
    {"int8", dtype::i8},
    {"int16", dtype::i16},
    {"int32", dtype::i32},
    {"int64", dtype::i64},
    {"uint4", dtype::u4},
    {"uint8", dtype::u8},
    {"uint16", dtype::u16},
    {"uint32", dtype::u32},
    {"uint64", dtype::u64},
    {"boolean", dtype::boolean},
};

}  // namespace

dtype parse_dtype(std::string_view name) {
  std::string lower(name), known;
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  for (const dtype type : all_dtypes) {
    if (lower == info(type).name) return type;
    known += formatted(" {}", info(type).name);
  }
  for (const auto& [alias, type] : aliases) {
    if (lower == alias) return type;
  }
  fail("dtype", "unknown name \"{}\"; expected one of{}", printable(name), known);
}

}  // namespace kernelscope
