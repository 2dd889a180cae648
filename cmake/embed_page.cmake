# Writes the C++ source that holds the HTML report's page, with its style and scripts inside it. Editing one of the
# page's files configures again.
function(kernelscope_embed_page output)
  set(folder ${PROJECT_SOURCE_DIR}/src/report/page)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${files})

  # The modules become one script, each after those that it imports. So no two may declare the same name.
  set(script "'use strict';\n")
  foreach(module report elements verdict chart heat_maps path faults table main)
    file(READ ${folder}/${module}.js text)
    string(APPEND script "${text}")
  endforeach()
  string(REGEX REPLACE "import {[^}]*} from '[^']*';\n" "" script "${script}")
  string(REPLACE "\nexport " "\n" script "${script}")

  file(READ ${folder}/page.css style)
  file(READ ${folder}/page.html page)
  string(REPLACE [[<link rel="stylesheet" href="page.css">]] "<style>\n${style}</style>" page "${page}")
  string(REPLACE [[<script type="module" src="main.js">]] "<script>\n${script}" page "${page}")

  file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
#include "report/diff_page.hpp"

const char* const kernelscope::report::diff_page = R"page(@page@)page";
]])
endfunction()
