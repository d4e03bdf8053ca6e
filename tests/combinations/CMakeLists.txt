# All at -O0, since they take far longer to compile than to run.

# The rules and the kinds of call contain no kernel, so every backend links the same objects.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/(owners|deltas)\\.cpp$")
tbe_join(cases cases.cpp ${sources})
add_library(tbe_combination_cases OBJECT ${cases})
target_link_libraries(tbe_combination_cases PUBLIC tbe_test_support nlohmann_json::nlohmann_json)
target_compile_options(tbe_combination_cases PUBLIC $<$<COMPILE_LANGUAGE:CXX>:-O0>)

tbe_join(on_cpu on_cpu.cpp owners.cpp deltas.cpp ../cpu/device.cpp)
add_executable(tbe_combinations ${on_cpu})
target_link_libraries(tbe_combinations PRIVATE tbe_combination_cases tbe::precompiled)
add_test(NAME combinations.cpu COMMAND tbe_combinations)
set_tests_properties(combinations.cpu PROPERTIES LABELS cpu)

# For the sanitizers, under which tbe::precompiled would take long to build.
tbe_join(header_only header_only.cpp owners.cpp ../cpu/device.cpp)
add_executable(tbe_header_only_combinations EXCLUDE_FROM_ALL ${header_only})
target_link_libraries(tbe_header_only_combinations PRIVATE tbe_combination_cases)

if(TBE_BUILD_CUDA)
  tbe_join(on_cuda on_cuda.cu owners.cpp gpu.cu)
  add_executable(tbe_cuda_combinations ${on_cuda})
  target_link_libraries(tbe_cuda_combinations PRIVATE tbe_combination_cases)
  add_test(NAME cuda.combinations COMMAND tbe_cuda_combinations)
  set_tests_properties(cuda.combinations PROPERTIES LABELS cuda SKIP_RETURN_CODE 77)
endif()
