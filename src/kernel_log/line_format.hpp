#pragma once

#include <string>
#include <vector>

#include "kernelscope/kernel/log_writer.hpp"

namespace kernelscope::logging {

/// A format of KS_LOG, parsed once for all of its records.
class line_format {
 public:
  explicit line_format(const detail::log_format& stored);

  int payload_bytes() const { return payload_bytes_; }

  /// Appends the line and its newline.
  void append(std::string& text, const unsigned char* payload) const;

 private:
  struct part {
    std::string before;
    detail::format_field field;
    detail::value_layout layout;
  };

  std::vector<part> parts_;
  std::string ending_;
  int payload_bytes_ = 0;
};

/// What `store_string` wrote, made safe for a terminal.
std::string stored_text(const unsigned char* bytes);

}  // namespace kernelscope::logging
