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

include(${PROJECT_SOURCE_DIR}/cmake/precompiled/target.cmake)
target_link_libraries(tbe_precompiled_settings INTERFACE tbe_checked)

if(TBE_BUILD_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 90)
  endif()
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  set(CMAKE_CUDA_STANDARD 17)
  target_compile_options(tbe_checked INTERFACE
    "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall$<COMMA>-Wextra$<COMMA>-Wshadow>")
  if(TBE_WARNINGS_AS_ERRORS)
    target_compile_options(tbe_checked INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  endif()
endif()

# Sets `result` to a file called `name` that includes the given files, so that they compile as one.
function(tbe_join result name)
  set(text "")
  foreach(source IN LISTS ARGN)
    get_filename_component(path ${source} ABSOLUTE)
    string(APPEND text "#include \"${path}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  file(CONFIGURE OUTPUT joined/${name} CONTENT "${text}")
  set(${result} ${CMAKE_CURRENT_BINARY_DIR}/joined/${name} PARENT_SCOPE)
endfunction()

# Sets `result` to .cu files that each include one of the given files, so that nvcc compiles those as well.
function(tbe_as_cuda result)
  set(wrappers)
  foreach(source IN LISTS ARGN)
    get_filename_component(path ${source} ABSOLUTE)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${path})  # Two files may have the same last name.
    tbe_join(wrapper ${name}.cu ${source})
    list(APPEND wrappers ${wrapper})
  endforeach()
  set(${result} ${wrappers} PARENT_SCOPE)
endfunction()

# Replaces the build type's -O flag for this folder's CUDA sources. It is the host compiler's alone, and nvcc would let
# it override one given with -Xcompiler.
macro(tbe_set_cuda_host_optimisation flag)
  string(REGEX REPLACE "-O[0-3]" ${flag} CMAKE_CUDA_FLAGS_RELEASE "${CMAKE_CUDA_FLAGS_RELEASE}")
endmacro()
