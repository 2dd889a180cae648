#pragma once

#include <string_view>

#include "io/formats/text/table.hpp"

// Whether a comma or a point in a table is a decimal mark. Both refuse what the options must decide.

namespace kernelscope::io {

/// "1,5" on every line is one column with decimal commas, or two columns of integers. For a layout split at commas.
void choose_meaning_of_commas(table_layout& layout, std::string_view text, const load_options& options);

/// The first cell that only one mark explains decides. Cells like "1.234" and "1,234" do not.
void choose_decimal_mark(table_layout& layout, const load_options& options);

}  // namespace kernelscope::io
