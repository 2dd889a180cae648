#pragma once

#include <stdexcept>
#include <string>

namespace kernelscope {

/// The one exception type. `what()` reads "operation: cause", and the cause names the offending value, file or shape.
class error : public std::runtime_error {
 public:
  error(const std::string& operation, const std::string& cause) : std::runtime_error(operation + ": " + cause) {}
};

}  // namespace kernelscope
