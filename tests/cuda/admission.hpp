// A seeded history of large calls on keyed tables, which must leave the same keys in the same rows on every device.
#pragma once

#include <numeric>
#include <tbe/tbe.hpp>

#include "../support/random.hpp"

namespace test::admission {

/// What each call has left: the whole state of each index, and the bits of each lookup.
using Trace = std::vector<Ints>;

template <class Device>
class History {
 public:
  explicit History(std::uint64_t seed) : random_(seed), bags_(layout_for(seed)) {}

  Trace run() {
    Ints offsets(ids_in_batch + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    const tbe::Span<const std::int64_t> bags_of_one = on_device(offsets);
    const tbe::Span<float> zeros = on_device(Floats(ids_in_batch));
    const tbe::Span<float> output = on_device(Floats(ids_in_batch));
    const auto next_batch = [&] { return tbe::Batch<std::int64_t>{on_device(next_keys()), bags_of_one}; };
    tbe::PlanBuffer plans[2];
    tbe::GradientBuffer sparse;
    for (int step = 0; step < 4; ++step) {
      bags_.prefetch(next_batch(), plans[step % 2]);
      bags_.forward(plans[step % 2], output);
      note_keys();
      Ints& bits = trace_.emplace_back(ids_in_batch / 2);
      tbe::check(Device().copy(bits.data(), output.data(), ids_in_batch * sizeof(float)));
    }
    plans[0].clear();
    bags_.erase(next_list(6));
    note_keys();
    bags_.backward(next_batch(), zeros);
    note_keys();
    plans[1].clear();
    bags_.update_rows(next_list(1), zeros);
    note_keys();
    bags_.sparse_backward(next_batch(), zeros, sparse);
    bags_.apply(sparse);
    note_keys();
    // Blocks are shared out by work, so on a small GPU the small tables get several only when they are alone.
    for (const int table : {1, 1, 2}) {
      bags_.prefetch({on_device(next_keys(table)), bags_of_one}, plans[1]);
      note_keys();
    }
    return trace_;
  }

  tbe::KeyCounts counts(int table) const { return bags_.key_counts(table); }

  History(const History&) = delete;
  History& operator=(const History&) = delete;
  ~History() {
    for (const tbe::Span<std::byte> array : arrays_)
      Device::allocator().deallocate(nullptr, array.data(), array.size());
  }

 private:
  static constexpr std::size_t samples = 3000;
  static constexpr std::size_t ids_in_batch = 6 * samples;
  static constexpr std::int32_t table_of_feature[6] = {0, 1, 0, 2, 0, 0};

  /// The first table takes several rounds of eviction, and for some seeds has little to spare beside two batches.
  static tbe::Layout layout_for(std::uint64_t seed) {
    Random random(seed);
    std::vector<tbe::Table> tables{
        {"large", 15'000 + random.below(12'000), 1}, {"waits", 900, 1}, {"expires", 7000, 1}};
    for (tbe::Table& table : tables) {
      table.keys = tbe::Keys{};
      table.keys->eviction = seed % 2 == 0 ? tbe::Eviction::lru : tbe::Eviction::lfu;
    }
    tables[0].placement = tbe::Placement::cached;
    tables[0].cache_rows = 13'000;
    tables[1].keys->admit_after = 2;
    tables[1].keys->pending = 700;
    tables[2].keys->evict_after = 2;
    return {tables, {table_of_feature, table_of_feature + 6}};
  }

  /// For one table, or for all.
  Ints next_keys(int only = -1) {
    constexpr int ranges[] = {100'000, 5000, 20'000};
    Ints keys(ids_in_batch, tbe::no_row);
    for (std::size_t i = 0; i < ids_in_batch; ++i) {
      const int table = table_of_feature[i / samples];
      if (only < 0 || table == only) keys[i] = random_.below(random_.one_in(8) ? 500 : ranges[table]) - 1;
    }
    return keys;
  }

  /// Its entries are of the tables of the first few features, mixed.
  tbe::RowIds<std::int64_t> next_list(int features) {
    Ints keys = next_keys();
    std::vector<std::int32_t> tables(ids_in_batch);
    for (std::int32_t& table : tables) table = table_of_feature[random_.below(features)];
    return {on_device(tables), on_device(keys)};
  }

  template <class T>
  tbe::Span<T> on_device(const std::vector<T>& values) {
    const std::size_t bytes = values.size() * sizeof(T);
    void* memory = Device::allocator().allocate(nullptr, bytes, tbe::Placement::device);
    arrays_.emplace_back(static_cast<std::byte*>(memory), bytes);
    tbe::check(Device().copy(memory, values.data(), bytes));
    return {static_cast<T*>(memory), values.size()};
  }

  void note_keys() {
    bags_.synchronize();
    for (int table = 0; table < 3; ++table) trace_.push_back(bags_.key_state(table));
  }

  Random random_;
  tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad, tbe::Sum, Device> bags_;
  std::vector<tbe::Span<std::byte>> arrays_;
  Trace trace_;
};

/// The host's compiler builds it, on the precompiled kernels.
Trace trace_on_cpu(std::uint64_t seed);

}  // namespace test::admission
