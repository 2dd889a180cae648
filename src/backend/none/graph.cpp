#include "backend/graph.hpp"

#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

captured_graph::captured_graph(stream, const std::function<void()>&) { absent(); }
void captured_graph::launch(stream) const { absent(); }
void captured_graph::destroy::operator()(void*) const noexcept {}

}  // namespace kernelscope::gpu
