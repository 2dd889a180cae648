// Vectors for the sweeps. It is included after <hwy/highway.h>, once for each of Highway's targets.

#if defined(KS_SWEEP_LANES_INCLUDED) == defined(HWY_TARGET_TOGGLE)
#ifdef KS_SWEEP_LANES_INCLUDED
#undef KS_SWEEP_LANES_INCLUDED
#else
#define KS_SWEEP_LANES_INCLUDED
#endif

HWY_BEFORE_NAMESPACE();
namespace kernelscope::cpu::HWY_NAMESPACE::sweeps {
namespace hn = hwy::HWY_NAMESPACE;

using floats = hn::CappedTag<float, lane_count>;
using integers = hn::RebindToSigned<floats>;
using doubles = hn::CappedTag<double, lane_count / 2>;
using float_lanes = hn::Vec<floats>;
using double_lanes = hn::Vec<doubles>;

HWY_INLINE int float_count() { return static_cast<int>(hn::Lanes(floats())); }

HWY_INLINE float total(float_lanes lanes) { return hn::GetLane(hn::SumOfLanes(floats(), lanes)); }
HWY_INLINE double total(double_lanes lanes) { return hn::GetLane(hn::SumOfLanes(doubles(), lanes)); }

/// The OR of the lanes' bits.
HWY_INLINE std::uint32_t all_bits(float_lanes values) {
  const hn::RebindToUnsigned<floats> words;
  HWY_ALIGN std::uint32_t lanes[hn::MaxLanes(words)] = {};
  hn::Store(hn::BitCast(words, values), words, lanes);
  std::uint32_t bits = 0;
  for (const std::uint32_t lane : lanes) bits |= lane;
  return bits;
}

}  // namespace kernelscope::cpu::HWY_NAMESPACE::sweeps
HWY_AFTER_NAMESPACE();

#endif
