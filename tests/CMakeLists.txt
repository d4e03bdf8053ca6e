set(TBE_DATA_DIR "" CACHE PATH "A folder with ml-100k/, ml-latest-small/ and criteo/, to test the examples' accuracy")
option(TBE_FULL_TESTS "Add the tests that are slow to build or to run" OFF)
set(TBE_SUITE_FROM "" CACHE PATH "The tests/ folder of another build, whose support and suite libraries to link")

find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  message(WARNING "Catch2 was not found, so the tests are left out. tests/run installs it.")
  return()
endif()
find_package(Threads REQUIRED)

add_library(tbe_test_settings INTERFACE)
target_link_libraries(tbe_test_settings INTERFACE tbe_checked Catch2::Catch2 Threads::Threads)
target_compile_definitions(tbe_test_settings INTERFACE TBE_TEST_CATCH_VERSION=${Catch2_VERSION_MAJOR}
  TBE_FULL_TESTS=$<BOOL:${TBE_FULL_TESTS}>)

# Parsing Catch2 and the library takes longer than most files of tests do, so the files of a folder compile as one.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
file(GLOB suite_sources CONFIGURE_DEPENDS suite/*.cpp)
file(GLOB core_sources CONFIGURE_DEPENDS core/*.cpp)
file(GLOB backend_sources CONFIGURE_DEPENDS backend/*.cpp)

# The reference, Catch2's main and the suite. They contain no kernel, so every backend links the same libraries.
if(TBE_SUITE_FROM)
  foreach(name tbe_test_support tbe_suite_cases)
    add_library(${name} STATIC IMPORTED)
    set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${TBE_SUITE_FROM}/lib${name}.a)
  endforeach()
  target_link_libraries(tbe_test_support INTERFACE tbe_test_settings)
else()
  list(FILTER support_sources EXCLUDE REGEX "/main\\.cpp$")
  tbe_join(support support.cpp ${support_sources})
  add_library(tbe_test_support STATIC support/main.cpp ${support})
  target_link_libraries(tbe_test_support PUBLIC tbe_test_settings)
  target_compile_options(tbe_test_support PRIVATE -O0)
  set_source_files_properties(${support} PROPERTIES COMPILE_OPTIONS -O1)

  tbe_join(suite suite.cpp ${suite_sources})
  add_library(tbe_suite_cases STATIC ${suite})
  target_link_libraries(tbe_suite_cases PRIVATE tbe_test_settings)
  target_compile_options(tbe_suite_cases PRIVATE -O0)
endif()
add_library(tbe_suite INTERFACE)
target_link_libraries(tbe_suite INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,tbe_suite_cases> tbe_test_support)

# Sets `result` to two files that hold all of backend/ and the device's own files. The files in each share kernels.
function(tbe_backend_sources result suffix)
  cmake_parse_arguments(own "" "" "TRAINING;OPERATIONS" ${ARGN})
  set(is_operation "/(serving|publishing|models_served|routing|permute)\\.cpp$")
  set(training ${backend_sources})
  set(operations ${backend_sources})
  list(FILTER training EXCLUDE REGEX ${is_operation})
  list(FILTER operations INCLUDE REGEX ${is_operation})
  tbe_join(training training.${suffix} ${own_TRAINING} ${training})
  tbe_join(operations operations.${suffix} ${own_OPERATIONS} ${operations})
  set(${result} ${training} ${operations} PARENT_SCOPE)
endfunction()

if(TBE_BUILD_EXAMPLES)
  list(APPEND core_sources sharded/shard_plan.cpp)
endif()
tbe_join(core core.cpp ${core_sources} cpu/device.cpp)
set_source_files_properties(${core} PROPERTIES COMPILE_OPTIONS -O0)
tbe_backend_sources(cpu_sources cpp TRAINING cpu/owner.cpp cpu/threads.cpp cpu/failures.cpp cpu/shared_owner.cpp
  OPERATIONS cpu/under_traffic.cpp)
add_executable(tbe_cpu_tests ${cpu_sources} ${core} cpu/allocations.cpp)
target_link_libraries(tbe_cpu_tests PRIVATE tbe_suite tbe_program tbe::precompiled)
# The common kernels come from tbe::precompiled, and so are optimised either way.
target_compile_options(tbe_cpu_tests PRIVATE $<IF:$<BOOL:${TBE_FULL_TESTS}>,-O2,-O0>)
set(sets portable avx2 avx512)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(sets portable neon)
endif()
foreach(isa IN LISTS sets)
  add_test(NAME cpu.${isa} COMMAND tbe_cpu_tests)
  set_tests_properties(cpu.${isa} PROPERTIES
    LABELS cpu SKIP_RETURN_CODE 77 ENVIRONMENT "TBE_TEST_ISA=${isa};OMP_WAIT_POLICY=passive")
endforeach()

# The part of the suite that needs few kernels, for slow builds: run it as `tbe_cpu_subset "~[every model]"`.
set(subset_sources backend/serving.cpp backend/models_lookup.cpp core/encoding.cpp cpu/device.cpp cpu/threads.cpp)
if(CMAKE_CROSSCOMPILING AND TBE_FULL_TESTS)
  list(APPEND subset_sources backend/models_16_bit.cpp)  # For the other processor's conversions.
endif()
tbe_join(subset subset.cpp ${subset_sources})
add_executable(tbe_cpu_subset EXCLUDE_FROM_ALL ${subset})
target_link_libraries(tbe_cpu_subset PRIVATE tbe_suite tbe_program)

# For ThreadSanitizer.
tbe_join(traffic traffic.cpp cpu/under_traffic.cpp cpu/shared_owner.cpp cpu/device.cpp)
add_executable(tbe_traffic_tests EXCLUDE_FROM_ALL ${traffic})
target_link_libraries(tbe_traffic_tests PRIVATE tbe_test_support)

if(TBE_BUILD_CUDA)
  tbe_set_cuda_host_optimisation(-O0)
  file(GLOB cuda_sources CONFIGURE_DEPENDS cuda/*.cu)
  list(FILTER cuda_sources EXCLUDE REGEX "/no_device\\.cu$")
  tbe_backend_sources(cuda_sources cu TRAINING ${cuda_sources})
  add_executable(tbe_cuda_tests ${cuda_sources})
  add_library(tbe_admission_on_cpu STATIC cuda/admission_on_cpu.cpp)
  target_link_libraries(tbe_admission_on_cpu PRIVATE tbe_checked tbe::precompiled)
  target_compile_options(tbe_admission_on_cpu PRIVATE -O0)
  target_link_libraries(tbe_cuda_tests PRIVATE tbe_suite tbe_admission_on_cpu)
  # See cuda/runtime_hooks.cu.
  foreach(hooked cudaGetDevice cudaSetDevice cudaDeviceGetAttribute cudaMemcpyAsync cudaMemsetAsync cudaMalloc
      cudaLaunchKernel)
    target_link_options(tbe_cuda_tests PRIVATE LINKER:--wrap=${hooked})
  endforeach()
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

find_package(nlohmann_json QUIET)
add_subdirectory(compile)
if(nlohmann_json_FOUND)
  add_subdirectory(io)
  add_subdirectory(combinations)
endif()
if(TBE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(sharded)
endif()
