#pragma once

#include <string>
#include <string_view>

namespace kernelscope::io {

/// These judge the first few thousand bytes, as UTF-16 or as any encoding that extends ASCII.
bool has_control_characters(std::string_view bytes);
bool is_mostly_ascii(std::string_view bytes);

/// The text without its byte order mark, and with UTF-16 as UTF-8. The result lies in `bytes` or in `storage`.
std::string_view decode_text(std::string_view bytes, std::string& storage);

}  // namespace kernelscope::io
