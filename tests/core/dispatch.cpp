#include <tbe/dispatch.hpp>
#include <tbe/policies/adam.hpp>
#include <tbe/policies/sgd.hpp>
#include <type_traits>

#include "../support/catch.hpp"

namespace {

using Models = tbe::Instantiations<tbe::Types<tbe::Sgd, float>, tbe::Types<tbe::Adam, tbe::Half>>;

TEST_CASE("tags choose their own combination, and one that is left out is named") {
  int sgd_calls = 0;
  std::size_t element_size = 0;
  const auto note = [&](auto optimizer, auto table) {
    sgd_calls += std::is_same_v<typename decltype(optimizer)::type, tbe::Sgd> ? 1 : 0;
    element_size = sizeof(typename decltype(table)::type);
  };
  Models::dispatch({"sgd", "fp32"}, note);
  REQUIRE(element_size == 4);
  REQUIRE(Models::try_dispatch({"adam", "fp16"}, note));
  REQUIRE(element_size == 2);

  REQUIRE_FALSE(Models::try_dispatch({"sgd"}, note));
  REQUIRE_THROWS_WITH(Models::dispatch({"sgd", "fp16"}, note),
                      "tbe: this program was not compiled for (sgd, fp16); it has (sgd, fp32) (adam, fp16)");
  REQUIRE(sgd_calls == 1);
}

}  // namespace
