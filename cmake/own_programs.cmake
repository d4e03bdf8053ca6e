# Settings for this project's tests, examples and benchmarks. None of them reaches a consumer of tbe::tbe.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
if(NOT DEFINED CMAKE_CXX_STANDARD)
  set(CMAKE_CXX_STANDARD 17)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)

# tbe with warnings, and no threads.
add_library(tbe_checked INTERFACE)
target_link_libraries(tbe_checked INTERFACE tbe::tbe)
target_compile_options(tbe_checked INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wconversion;-Wshadow;-Wundef>")
if(TBE_WARNINGS_AS_ERRORS)
  target_compile_options(tbe_checked INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()

# The same with OpenMP, where the compiler has it.
add_library(tbe_program INTERFACE)
target_link_libraries(tbe_program INTERFACE tbe_checked)
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(tbe_program INTERFACE OpenMP::OpenMP_CXX)
endif()
