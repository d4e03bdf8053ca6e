set(TBE_DATA_DIR "" CACHE PATH "A folder with ml-100k/, ml-latest-small/ and criteo/, to test the examples' accuracy")

find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  message(WARNING "Catch2 was not found, so the tests are left out. tests/run installs it.")
  return()
endif()
find_package(Threads REQUIRED)

# The reference and the suite. They contain no kernel, so every backend links the same objects.
function(tbe_add_test_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC tbe_checked Catch2::Catch2)
  target_compile_definitions(${name} PUBLIC TBE_TEST_CATCH_VERSION=${Catch2_VERSION_MAJOR})
  target_compile_options(${name} PRIVATE -O0)
endfunction()
file(GLOB suite_sources CONFIGURE_DEPENDS support/*.cpp suite/*.cpp)
tbe_add_test_objects(tbe_suite ${suite_sources})
target_precompile_headers(tbe_suite PRIVATE support/trial.hpp)
set_source_files_properties(support/main.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(support/reference.cpp support/reference_optimizers.cpp support/served.cpp support/trial.cpp
  PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O1)

# Sets `result` to the files of backend/, and to those given for the device, joined where they share kernels.
function(tbe_backend_sources result suffix)
  cmake_parse_arguments(own "" "" "LOOKUP;SERVING" ${ARGN})
  tbe_join(lookup lookup.${suffix} ${own_LOOKUP} backend/meta.cpp backend/own_memory.cpp backend/models_lookup.cpp)
  tbe_join(serving serving.${suffix} ${own_SERVING} backend/publishing.cpp backend/serving.cpp)
  set(sources ${lookup} ${serving})
  foreach(name models_16_bit models_optimizers models_served models_extension routing permute)
    tbe_join(alone ${name}.${suffix} backend/${name}.cpp)
    list(APPEND sources ${alone})
  endforeach()
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

file(GLOB core_sources CONFIGURE_DEPENDS core/*.cpp)
tbe_add_test_objects(tbe_core_tests ${core_sources})
target_precompile_headers(tbe_core_tests PRIVATE support/trial.hpp <tbe/tbe.hpp>)

tbe_backend_sources(cpu_sources cpp LOOKUP cpu/owner.cpp cpu/threads.cpp SERVING cpu/under_traffic.cpp)
add_executable(tbe_cpu_tests ${cpu_sources} cpu/allocations.cpp cpu/device.cpp)
target_link_libraries(tbe_cpu_tests PRIVATE tbe_suite tbe_core_tests tbe_program Threads::Threads)
target_compile_options(tbe_cpu_tests PRIVATE -O2)
target_precompile_headers(tbe_cpu_tests PRIVATE support/trial.hpp <tbe/tbe.hpp>)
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
add_executable(tbe_cpu_subset EXCLUDE_FROM_ALL backend/serving.cpp backend/models_lookup.cpp core/encoding.cpp
  cpu/device.cpp cpu/threads.cpp)
target_link_libraries(tbe_cpu_subset PRIVATE tbe_suite tbe_program Threads::Threads)
if(CMAKE_CROSSCOMPILING)
  target_sources(tbe_cpu_subset PRIVATE backend/models_16_bit.cpp)  # For the other processor's conversions.
endif()

# For ThreadSanitizer.
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_executable(tbe_traffic_tests EXCLUDE_FROM_ALL cpu/under_traffic.cpp cpu/device.cpp ${support_sources})
target_link_libraries(tbe_traffic_tests PRIVATE tbe_checked Catch2::Catch2 Threads::Threads)
target_compile_definitions(tbe_traffic_tests PRIVATE TBE_TEST_CATCH_VERSION=${Catch2_VERSION_MAJOR})

if(TBE_BUILD_CUDA)
  tbe_backend_sources(cuda_sources cu LOOKUP cuda/streams.cu)
  add_executable(tbe_cuda_tests ${cuda_sources})
  target_compile_options(tbe_cuda_tests PRIVATE -Xcompiler=-O0)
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
if(nlohmann_json_FOUND )
  add_subdirectory(io)
endif()
if(TBE_BUILD_EXAMPLES)
  add_subdirectory(examples)
  add_subdirectory(sharded)
endif()
