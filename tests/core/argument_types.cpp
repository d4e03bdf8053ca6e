// What converts to the parameter types of the owners' calls.
#include <array>
#include <cstddef>
#include <cstdint>
#include <tbe/tbe.hpp>
#include <type_traits>
#include <vector>

#include "../support/trial.hpp"

namespace test {
namespace {

static_assert(!std::is_convertible_v<std::vector<std::byte>, tbe::HostSpan<std::byte>>, "an output is no temporary");
static_assert(!std::is_convertible_v<const std::vector<std::uint8_t>&, tbe::HostSpan<std::byte>>, "nor is it const");
static_assert(!std::is_convertible_v<std::vector<std::uint8_t>&, tbe::HostSpan<const float>>, "octets are no floats");

template <class T>
std::size_t size_seen_as(tbe::HostSpan<T> values) {
  return values.size();
}

TEST_CASE("a host span takes containers, views, temporaries and braced pointers") {
  Floats floats(3);
  const std::array<float, 2> array{};
  REQUIRE(size_seen_as<const float>(floats) == 3);
  REQUIRE(size_seen_as<const float>(array) == 2);
  REQUIRE(size_seen_as<const float>(Floats(4)) == 4);
  REQUIRE(size_seen_as<const float>(tbe::Span(floats)) == 3);
  REQUIRE(size_seen_as<const float>({floats.data(), 2}) == 2);
  REQUIRE(size_seen_as<const float>({nullptr, 5}) == 5);
  REQUIRE(size_seen_as<const float>({}) == 0);

  std::vector<std::byte> bytes(6);
  std::vector<std::uint8_t> octets(7);
  REQUIRE(size_seen_as<std::byte>(bytes) == 6);
  REQUIRE(size_seen_as<std::byte>(octets) == 7);
  REQUIRE(size_seen_as<std::byte>({bytes.data(), 1}) == 1);
  REQUIRE(size_seen_as<std::byte>({octets.data(), 2}) == 2);
  REQUIRE(size_seen_as<const std::byte>(bytes) == 6);
  REQUIRE(size_seen_as<const std::byte>(tbe::Span(octets)) == 7);
  REQUIRE(size_seen_as<const std::byte>({octets.data(), 3}) == 3);
}

}  // namespace
}  // namespace test
