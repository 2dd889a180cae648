#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "core/layout.hpp"
#include "io/dumps/trace_folder.hpp"
#include "kernelscope/trace.hpp"

namespace ks = kernelscope;

/// A folder for traces, and environment variables that last for one test.
class trace_sandbox {
 public:
  /// A death test runs its body again in a new process, which must find the same folder.
  trace_sandbox() {
    if (const char* inherited = std::getenv(root_variable)) {
      root_ = inherited;
    } else {
      root_ = testing::TempDir() + "kernelscope-trace-XXXXXX";
      EXPECT_NE(mkdtemp(root_.data()), nullptr);
      set(root_variable, root_);
    }
  }
  ~trace_sandbox() {
    for (const std::string& variable : variables_) unsetenv(variable.c_str());
    EXPECT_EQ(std::system(("rm -rf '" + root_ + "'").c_str()), 0);  // NOLINT(bugprone-command-processor)
  }
  trace_sandbox(const trace_sandbox&) = delete;
  trace_sandbox& operator=(const trace_sandbox&) = delete;

  void set(const std::string& variable, const std::string& value) {
    variables_.push_back(variable);
    setenv(variable.c_str(), value.c_str(), 1);
  }

  std::string folder(const std::string& name = "trace") const { return root_ + '/' + name; }
  ks::tensor_set read(const std::string& name = "trace") const { return ks::io::load_trace_folder(folder(name)); }

 private:
  static constexpr const char* root_variable = "KERNELSCOPE_TEST_FOLDER";
  std::string root_;
  std::vector<std::string> variables_;
};

using names = std::vector<std::string>;

inline names names_in(const ks::tensor_set& set) {
  names result;
  for (const ks::stored_tensor& tensor : set.tensors) result.push_back(tensor.name);
  return result;
}

inline std::string attribute(const ks::stored_tensor& tensor, const char* key) {
  return tensor.attributes.count(key) != 0 ? tensor.attributes.at(key) : "";
}

inline std::string warnings_in(const ks::tensor_set& set) {
  std::string result;
  for (const std::string& warning : set.warnings) result += warning + '\n';
  return result;
}

#define EXPECT_WARNING(set, words) EXPECT_NE(warnings_in(set).find(words), std::string::npos) << warnings_in(set)

template <class T>
std::vector<T> values_of(const ks::stored_tensor& tensor) {
  const ks::loaded_tensor loaded = tensor.read();
  const T* first = static_cast<const T*>(loaded.view.data());
  return {first, first + loaded.view.size()};
}

/// Element by element, through the strides, with none of the recorder's copying code.
inline std::vector<std::uint64_t> codes_of(const ks::tensor_view& tensor) {
  const ks::layout source = ks::collapse(tensor);
  std::vector<std::uint64_t> codes(tensor.size());
  for (std::int64_t i = 0; i < tensor.size(); ++i) codes[i] = source.code_at(i);
  return codes;
}

inline std::vector<unsigned char> noise(std::size_t bytes) {
  std::vector<unsigned char> result(bytes);
  std::uint32_t state = 1;
  for (unsigned char& byte : result) byte = static_cast<unsigned char>((state = state * 1664525 + 1013904223) >> 24);
  return result;
}

/// Every dtype, contiguous and not, over `noise(assorted_bytes)`. The sizes end inside a word and inside a byte.
inline constexpr std::size_t assorted_bytes = 37 * 91 * 8;
inline std::vector<ks::tensor_view> assorted_views(const unsigned char* data) {
  std::vector<ks::tensor_view> views;
  for (const ks::dtype type : ks::all_dtypes) {
    const ks::tensor_view whole = ks::view(data, type, {37, 91});
    for (const ks::tensor_view& view : {whole, whole.transpose(0, 1), whole.slice(1, 3, 88, 2), whole.slice(0, 1, 5),
                                        whole.select(0, 2).select(0, 1)}) {
      views.push_back(view);
    }
  }
  return views;
}
