// The C interface through which compare_routing.py drives tbe. Each function takes a list of arrays.
#include <cstddef>
#include <cstdint>
#include <tbe/tbe.hpp>
#include <vector>

struct Array {
  void* data;
  std::int64_t size;
  std::int64_t element_bytes;

  template <class T>
  tbe::Span<T> as() const {
    return {static_cast<T*>(data), size};
  }
};

namespace {

using std::int32_t;
using std::int64_t;

tbe::Layout layout;
std::vector<std::byte> scratch;

template <class Operation>
void with_type_of(const Array& integers, Operation operation) {
  tbe::check(integers.element_bytes == 4 ? operation(int32_t{}) : operation(int64_t{}));
}

template <class index_t>
tbe::Jagged<index_t> jagged(const Array* arrays) {
  return {arrays[0].as<index_t>(), arrays[1].as<int32_t>(), arrays[2].as<float>()};
}

}  // namespace

extern "C" {

/// Rows and dims of the tables; then features, bags, indices and ranks.
void prepare(const Array* arrays) {
  std::vector<tbe::Table> tables;
  for (const int64_t rows : arrays[0].as<int64_t>())
    tables.emplace_back("", rows, arrays[1].as<int64_t>()[tables.size()]);
  layout = tbe::Layout(tables);
  const tbe::Span<int64_t> largest = arrays[2].as<int64_t>();
  std::size_t bytes = 0;
  tbe::check(tbe::ops::routing_bytes({largest[0], largest[1], largest[2], static_cast<int>(largest[3])}, bytes));
  scratch.resize(bytes);
}

void lengths_to_offsets(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    return tbe::ops::lengths_to_offsets(arrays[0].as<T>(), arrays[1].as<T>(), {scratch}, tbe::Cpu(1));
  });
}

void offsets_to_lengths(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    return tbe::ops::offsets_to_lengths(arrays[0].as<T>(), arrays[1].as<T>(), {scratch}, tbe::Cpu(1));
  });
}

/// Input and output (indices, lengths, weights), sources, batch sizes.
void permute_features(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    const tbe::FeatureOrder order{arrays[6].as<int32_t>(), layout.feature_count(), arrays[7].as<int32_t>()};
    return tbe::ops::permute_features(order, jagged<T>(arrays), jagged<T>(arrays + 3), {scratch}, tbe::Cpu(1));
  });
}

/// Input and output likewise, positions, batch sizes, boundaries.
void bucketize(const Array* arrays) {
  with_type_of(arrays[0], [&](auto zero) {
    using T = decltype(zero);
    const tbe::RowBlocks blocks{static_cast<int>(arrays[4].size / arrays[1].size), arrays[7].as<int32_t>(),
                                arrays[8].as<int64_t>()};
    const tbe::Buckets<T> output{jagged<T>(arrays + 3), arrays[6].as<T>()};
    return tbe::ops::bucketize(layout, blocks, jagged<T>(arrays), output, {scratch}, tbe::Cpu(1));
  });
}

/// Batch sizes, inverse indices, input, output.
void expand(const Array* arrays) {
  const tbe::DistinctBags<int64_t> bags{arrays[0].as<int32_t>(), arrays[1].as<int64_t>()};
  tbe::check(tbe::ops::expand(layout, bags, arrays[2].as<float>(), arrays[3].as<float>(), {scratch}, tbe::Cpu(1)));
}

void expand_backward(const Array* arrays) {
  const tbe::DistinctBags<int64_t> bags{arrays[0].as<int32_t>(), arrays[1].as<int64_t>()};
  tbe::check(
      tbe::ops::expand_backward(layout, bags, arrays[2].as<float>(), arrays[3].as<float>(), {scratch}, tbe::Cpu(1)));
}
}
