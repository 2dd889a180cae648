#include "backend/cpu/decode.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "backend/cpu/gather.hpp"
#include "backend/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/decode.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kernelscope::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Stored, class Out>
void widen(const unsigned char* HWY_RESTRICT bytes, std::int64_t count, Out* HWY_RESTRICT out) {
  for (std::int64_t i = 0; i < count; ++i) {
    Stored value;
    std::memcpy(&value, bytes + i * sizeof value, sizeof value);
    out[i] = static_cast<Out>(value);
  }
}

template <dtype Type, class Stored, class Out>
void decode_halves(const unsigned char* bytes, std::int64_t count, Out* out) {
  std::int64_t i = 0;
  // Below AVX2, Highway's f16 load turns infinity and NaN into numbers.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const hn::ScalableTag<Out> wide;
  const hn::Rebind<float, decltype(wide)> single;
  const hn::Rebind<Stored, decltype(wide)> half;
  const hn::Repartition<std::uint8_t, decltype(half)> raw;
  for (const auto lanes = static_cast<std::int64_t>(hn::Lanes(wide)); i + lanes <= count; i += lanes) {
    const auto values = hn::PromoteTo(single, hn::BitCast(half, hn::LoadU(raw, bytes + 2 * i)));
    if constexpr (std::is_same_v<Out, float>) {
      hn::StoreU(values, wide, out + i);
    } else {
      hn::StoreU(hn::PromoteTo(wide, values), wide, out + i);
    }
  }
#endif
  for (; i < count; ++i) out[i] = static_cast<Out>(kernelscope::decode(Type, bytes[2 * i] | bytes[2 * i + 1] << 8));
}

inline const float* value_table(dtype type) {
  static const auto tables = [] {
    std::array<std::array<float, 256>, std::size(all_dtypes)> result{};
    for (const dtype row : all_dtypes) {
      for (unsigned code = 0; code < 256 && info(row).bits <= 8; ++code) {
        result[static_cast<int>(row)][code] = static_cast<float>(kernelscope::decode(row, code));
      }
    }
    return result;
  }();
  return tables[static_cast<int>(type)].data();
}

template <class Out>
void decode_packed(dtype type, const unsigned char* bytes, std::int64_t count, Out* out) {
  switch (type) {
    case dtype::f64:
      return widen<double>(bytes, count, out);
    case dtype::f32:
      return widen<float>(bytes, count, out);
    case dtype::f16:
      return decode_halves<dtype::f16, hwy::float16_t>(bytes, count, out);
    case dtype::bf16:
      return decode_halves<dtype::bf16, hwy::bfloat16_t>(bytes, count, out);
    case dtype::i16:
      return widen<std::int16_t>(bytes, count, out);
    case dtype::u16:
      return widen<std::uint16_t>(bytes, count, out);
    case dtype::i32:
      return widen<std::int32_t>(bytes, count, out);
    case dtype::u32:
      return widen<std::uint32_t>(bytes, count, out);
    case dtype::i64:
      return widen<std::int64_t>(bytes, count, out);
    case dtype::u64:
      return widen<std::uint64_t>(bytes, count, out);
    default:
      break;
  }
  const float* table = value_table(type);
  if (info(type).bits == 8) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = table[bytes[i]];
    return;
  }
  const layout packed{.data = bytes, .bits = info(type).bits, .type = type};
  for (std::int64_t i = 0; i < count; ++i) {
    const std::uint64_t code = packed.code_at_offset(i);
    out[i] = packed.bits < 8 ? table[code] : static_cast<Out>(kernelscope::decode(type, code));
  }
}

}  // namespace kernelscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelscope::cpu {
namespace {

template <class Out>
void decode_any(const layout& source, std::int64_t first, std::int64_t count, Out* out) {
  static const auto decode_packed = KS_SIMD(decode_packed<Out>);
  if (source.is_contiguous() && source.bits >= 8) {
    return decode_packed(source.type, source.data + first * (source.bits / 8), count, out);
  }
  constexpr std::int64_t batch = 1024;
  unsigned char packed[batch * sizeof(std::uint64_t)];
  for (std::int64_t done = 0; done < count; done += batch) {
    const std::int64_t length = std::min(batch, count - done);
    gather(source, first + done, length, packed);
    decode_packed(source.type, packed, length, out + done);
  }
}

}  // namespace

void decode(const layout& source, std::int64_t first, std::int64_t count, float* out) {
  decode_any(source, first, count, out);
}

void decode(const layout& source, std::int64_t first, std::int64_t count, double* out) {
  decode_any(source, first, count, out);
}

}  // namespace kernelscope::cpu
#endif
