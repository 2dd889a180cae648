#pragma once

#include <string>
#include <string_view>

namespace kernelscope::io {

/// Whether the first few thousand bytes could be text, in UTF-16 or in any encoding that extends ASCII.
bool looks_like_text(std::string_view bytes);

/// The text without its byte order mark, and with UTF-16 as UTF-8. The result lies in `bytes` or in `storage`.
std::string_view decode_text(std::string_view bytes, std::string& storage);

}  // namespace kernelscope::io
