#pragma once

#include <string>
#include <string_view>

namespace kernelscope::io {

/// A user's text without its byte order mark, and with UTF-16 and UTF-32 as UTF-8. Other bytes stay as they are.
std::string decode_text(std::string_view bytes);

/// The same for the first few thousand bytes, to tell text from other data. Empty if they cannot be decoded.
std::string decode_start(std::string_view bytes);

/// Removes the first line from `text`, and returns it without its LF, CRLF or CR.
std::string_view take_line(std::string_view& text);

}  // namespace kernelscope::io
