#include "engine.hpp"

namespace example {

std::unique_ptr<engine> make_cuda_engine(const model&, const engine_options&) { return nullptr; }

}  // namespace example
