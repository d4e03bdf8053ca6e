# Checks that the manual shows the example programs as they are, so that compiling the programs tests the manual.

# Fails unless the page's C++ blocks, in order and with a blank line between them, make up the whole source file.
function(require_page_shows page source)
  file(READ ${ROOT}/${page} rest)
  file(READ ${ROOT}/${source} expected)
  set(shown "")
  while(rest MATCHES "```cpp\n([^`]*)```(.*)")
    string(APPEND shown "${CMAKE_MATCH_1}\n")
    set(rest "${CMAKE_MATCH_2}")
  endwhile()
  if(NOT shown STREQUAL "${expected}\n")
    message(FATAL_ERROR "The C++ blocks of ${page} do not make up ${source}")
  endif()
endfunction()

require_page_shows(README.md examples/quickstart.cpp)
require_page_shows(docs/tutorial.md examples/tutorial.cpp)
