// A trainer whose ids are keys, in tables that hold every id of the workload and are 90% full.
//
//   keyed            Each id is replaced by a 64-bit hash. A step is prefetch, forward and backward.
//   keyed_two_calls  The same, with no prefetch.
//   keyed_evicting   The tables are full, and every twentieth id is a key that has never occurred.
//   keyed_churning   The same with every tenth.
//   keyed_high, keyed_low, keyed_same
//                    Keys differ only in their high bits, are consecutive, or are all one value.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <tbe/tbe.hpp>
#include <vector>

#include "typed_trainer.hpp"

namespace bench {

/// No two numbers have the same hash.
TBE_HOST_DEVICE std::int64_t hash_of(std::uint64_t number) {
  number = (number ^ number >> 31) * 0xd6e8feb86659fd93U;
  return static_cast<std::int64_t>((number ^ number >> 29) * 0x9e3779b97f4a7c15U);
}

#ifdef __CUDACC__
template <class Key>
__global__ void write_new_keys(Key* keys, std::size_t count, std::size_t ids_per_new_key, std::uint64_t first) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) keys[i * ids_per_new_key] = hash_of(first + i);
}
#endif

template <class Device, class Optimizer = tbe::RowwiseAdagrad, class Pooling = tbe::Sum>
class KeyedTrainer : public TypedTrainer<std::int64_t, float, float, Optimizer, Device, Pooling> {
 public:
  KeyedTrainer(const Setup& setup, const Device& device)
      : KeyedTrainer::TypedTrainer(setup, device,
                                   [&](const Workload& own) { return keyed_layout(own, setup.placement()); }),
        prefetches_(!setup.has("keyed_two_calls")),
        ids_per_new_key_(setup.has("keyed_churning") ? 10 : (setup.has("keyed_evicting") ? 20 : 0)),
        key_of_(pattern_of(setup.keyed_word())) {
    for (int table = 0; table < this->bags_.layout().table_count(); ++table) fill(table);
    for (int batch = 0; batch < batch_count; ++batch) {
      std::vector<std::int64_t> keys = this->batches[static_cast<std::size_t>(batch)].indices;
      std::transform(keys.begin(), keys.end(), keys.begin(), key_of_);
      tbe::check(device.copy(this->views_.indices(batch).data(), keys.data(), keys.size() * sizeof(std::int64_t)));
    }
  }

  void forward(int batch) override {
    if (!prefetches_) return KeyedTrainer::TypedTrainer::forward(batch);
    if (evicts()) renew(this->views_.indices(batch));
    this->bags_.prefetch(this->views_[batch], plan_);
    this->bags_.forward(plan_, this->part_for(batch, this->output_));
  }

  void backward(int batch) override {
    if (!prefetches_) return KeyedTrainer::TypedTrainer::backward(batch);
    this->bags_.backward(plan_, this->part_for(batch, this->gradient_));
  }

 private:
  using Pattern = std::int64_t (*)(std::int64_t id);

  static Pattern pattern_of(const std::string& variant) {
    const Pattern hashed = [](std::int64_t id) { return hash_of(static_cast<std::uint64_t>(id)); };
    const std::map<std::string, Pattern> patterns{{"keyed", hashed},
                                                  {"keyed_two_calls", hashed},
                                                  {"keyed_evicting", hashed},
                                                  {"keyed_churning", hashed},
                                                  {"keyed_high", [](std::int64_t id) { return id << 38; }},
                                                  {"keyed_low", [](std::int64_t id) { return id; }},
                                                  {"keyed_same", [](std::int64_t /*id*/) { return std::int64_t{7}; }}};
    if (patterns.count(variant) == 0) throw std::invalid_argument("there is no variant '" + variant + "'");
    return patterns.at(variant);
  }

  bool evicts() const { return ids_per_new_key_ != 0; }

  static tbe::Layout keyed_layout(const Workload& workload, tbe::Placement placement) {
    std::vector<tbe::Table> tables = workload.tables(placement);
    for (tbe::Table& table : tables) {
      table.rows = (table.rows * 10 + 8) / 9;
      table.keys = {tbe::Uniform{-0.5F, 0.5F}};
    }
    return tbe::Layout(tables);
  }

  /// Admits the ids in order, so that each has the row that it would have in a plain table.
  void fill(int table) {
    constexpr std::int64_t ids_at_once = 1 << 16;
    const auto own = static_cast<std::size_t>(table);
    const std::int64_t rows = evicts() ? this->bags_.layout().table(table).rows : this->workload.features[own].rows;
    for (std::int64_t first = 0; first < rows; first += ids_at_once) {
      const auto count = static_cast<std::size_t>(std::min(ids_at_once, rows - first));
      const DeviceArray<std::int64_t, Device> keys(
          count, [&](std::size_t i) { return key_of_(first + static_cast<std::int64_t>(i)); });
      const DeviceArray<std::int64_t, Device> offsets(this->workload.features.size() + 1,
                                                      [&](std::size_t bag) { return bag > own ? count : 0; });
      this->bags_.prefetch({keys.span, offsets.span}, plan_);
      this->bags_.synchronize();
    }
  }

  /// This counts in the step's time, but touches only the new keys.
  void renew(tbe::Span<std::int64_t> keys) {
    const std::size_t count = keys.size() / ids_per_new_key_;
#ifdef __CUDACC__
    constexpr unsigned threads = 256;
    write_new_keys<<<static_cast<unsigned>(count / threads + 1), threads>>>(keys.data(), count, ids_per_new_key_,
                                                                            unused_);
#else
    for (std::size_t i = 0; i < count; ++i) keys[i * ids_per_new_key_] = hash_of(unused_ + i);
#endif
    unused_ += count;
  }

  bool prefetches_;
  std::size_t ids_per_new_key_;
  Pattern key_of_;
  std::uint64_t unused_ = std::uint64_t{1} << 40;
  tbe::PlanBuffer plan_;
};

}  // namespace bench
