// The served lookups beside the default one, which serving.cpp has.
#include "served_lookup.hpp"

namespace test {
namespace {

const CompiledLookup mean(pooled_by("mean").with(&Spec::index, "int64").with(&Spec::values, "fp16"),
                          served_lookup<std::int64_t, tbe::Mean, tbe::Half>);
const CompiledLookup sequence(pooled_by("sequence").with(&Spec::values, "bf16"),
                              served_lookup<std::int32_t, tbe::Sequence, tbe::BFloat16>);
const CompiledLookup per_feature(pooled_by("mixed"), served_lookup<std::int32_t, Mixed, float>);

}  // namespace
}  // namespace test
