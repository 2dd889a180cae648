#pragma once

#include <map>
#include <set>

#include "graph.hpp"

namespace kernelscope::ggml {

/// The model files that the program has opened.
class model_files {
 public:
  /// The file that holds the graph's weights; empty unless exactly one fits. whisper.cpp leaves its weights without
  /// names, and those get the names that its file has for them.
  std::string identify(const library& ggml, const opened_file* opened, graph& planned);

 private:
  struct contents {
    /// Of a GGUF file: the format and the number of elements for each name.
    std::map<std::string, std::pair<std::string, std::int64_t>> named;
    /// Of a whisper.cpp file: the name for each fingerprint. It is empty if two weights have the same.
    std::map<std::string, std::string> by_fingerprint;
  };

  const contents& contents_of(const library& ggml, const std::string& path);

  std::map<std::string, contents> files_;
};

}  // namespace kernelscope::ggml
