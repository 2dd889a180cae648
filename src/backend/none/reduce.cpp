#include "backend/reduce.hpp"

#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

summary_state summarize(const layout&, double, stream) { absent(); }
scaled_comparison compare(const layout_pair&, const match_rule&, stream) { absent(); }
double typical_magnitude(const layout&, stream) { absent(); }

}  // namespace kernelscope::gpu
