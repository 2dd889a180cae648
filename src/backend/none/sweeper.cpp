#include "backend/sweep/sweeper.hpp"

#include "backend/copied_runs.hpp"
#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

std::unique_ptr<sweep::sweeper> make_sweeper(const sweep::weighed_pair&, int, stream) { absent(); }

void gather_runs(const layout&, const std::int64_t*, std::int64_t, std::int64_t, std::int64_t, int, void*, stream) {
  absent();
}

}  // namespace kernelscope::gpu
