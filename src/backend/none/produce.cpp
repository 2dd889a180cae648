#include "backend/produce.hpp"

#include "backend/none/absent.hpp"
#include "backend/pick.hpp"

namespace kernelscope::gpu {

void produce(const layout&, const elementwise_op&, stream) { absent(); }
void pick(const layout&, std::int64_t*, int, stream) { absent(); }

}  // namespace kernelscope::gpu
