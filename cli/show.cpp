#include <cstdio>
#include <memory>

#include "command.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::cli {
namespace {

struct show_arguments {
  std::string path;
  load_arguments load;
};

exit_status show(const show_arguments& given) {
  const tensor_set set = load(given.path, given.load.parse());
  for (const std::string& warning : set.warnings) std::printf("warning: %s\n", printable(warning).c_str());
  for (const stored_tensor& tensor : set.tensors) {
    const tensor_view values = tensor.read().view;
    std::printf("%s  %s %s\n", printable(tensor.name).c_str(), to_string(values.shape()).c_str(),
                info(values.type()).name);
  }
  return no_fault;
}

command make_command() {
  const auto given = std::make_shared<show_arguments>();
  command made{"show", "List the tensors of a file, a folder or a trace", {}, [given] { return show(*given); }};
  made.arguments.push_back({"PATH", &given->path, "A file, a folder or a trace"});
  given->load.add_to(made.arguments);
  return made;
}

const registration show_command{make_command};

}  // namespace
}  // namespace kernelscope::cli
