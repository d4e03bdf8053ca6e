set(TBE_DATA_DIR "" CACHE PATH "A folder with ml-100k/, ml-latest-small/ and criteo/, to test the examples' accuracy")

find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  message(WARNING "Catch2 was not found, so the tests are left out. tests/run installs it.")
  return()
endif()
find_package(Threads REQUIRED)

# The suite and the reference. They contain no kernel, so every backend links the same objects.
file(GLOB suite_sources CONFIGURE_DEPENDS support/*.cpp suite/*.cpp)
add_library(tbe_suite OBJECT ${suite_sources})
target_link_libraries(tbe_suite PUBLIC tbe_checked Catch2::Catch2)
target_compile_definitions(tbe_suite PUBLIC TBE_TEST_CATCH_VERSION=${Catch2_VERSION_MAJOR})
target_compile_options(tbe_suite PRIVATE -O1)

# Compiled once for each backend.
file(GLOB backend_sources CONFIGURE_DEPENDS backend/*.cpp)

file(GLOB cpu_sources CONFIGURE_DEPENDS core/*.cpp cpu/*.cpp)
add_executable(tbe_cpu_tests ${backend_sources} ${cpu_sources})
target_link_libraries(tbe_cpu_tests PRIVATE tbe_suite tbe_program Threads::Threads)
foreach(isa portable avx2 avx512)
  add_test(NAME cpu.${isa} COMMAND tbe_cpu_tests)
  set_tests_properties(cpu.${isa} PROPERTIES
    LABELS cpu SKIP_RETURN_CODE 77 ENVIRONMENT "TBE_TEST_ISA=${isa};OMP_WAIT_POLICY=passive")
endforeach()

# The part of the suite that needs few kernels, for slow builds: run it as `tbe_cpu_subset "~[every model]"`.
add_executable(tbe_cpu_subset EXCLUDE_FROM_ALL backend/models_lookup.cpp cpu/device.cpp cpu/threads.cpp)
target_link_libraries(tbe_cpu_subset PRIVATE tbe_suite tbe_program Threads::Threads)

if(TBE_BUILD_CUDA)
  tbe_as_cuda(cuda_backend_sources ${backend_sources})
  add_executable(tbe_cuda_tests ${cuda_backend_sources} cuda/streams.cu)
  target_link_libraries(tbe_cuda_tests PRIVATE tbe_suite)
  add_test(NAME cuda.suite COMMAND tbe_cuda_tests "~[large]")
  add_test(NAME cuda.large COMMAND tbe_cuda_tests "[large]")
  set_tests_properties(cuda.suite cuda.large PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)

  # With its own copy of the runtime, and with every GPU hidden.
  add_executable(tbe_no_device cuda/no_device.cu)
  target_link_libraries(tbe_no_device PRIVATE tbe_checked)
  set_target_properties(tbe_no_device PROPERTIES CUDA_RUNTIME_LIBRARY Static)
  add_test(NAME cuda.no_device COMMAND ${CMAKE_COMMAND} -E env --unset=LD_PRELOAD --unset=LD_LIBRARY_PATH
    CUDA_VISIBLE_DEVICES=-1 $<TARGET_FILE:tbe_no_device>)
endif()

add_subdirectory(compile)
find_package(nlohmann_json QUIET)
if(nlohmann_json_FOUND AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/io)
  add_subdirectory(io)
endif()
if(TBE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(sharded)
endif()
