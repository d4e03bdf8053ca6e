// The Trainer of a QuantizedBags.
#pragma once

#include <deque>
#include <stdexcept>
#include <tbe/tbe.hpp>
#include <type_traits>
#include <vector>

#include "device_array.hpp"
#include "trainer.hpp"

namespace bench {

/// Rows are padded to a multiple of `row_alignment` bytes, in the tables and in updates.
template <class Device, class index_t = std::int64_t, int row_alignment = 1, class Pooling = tbe::Sum>
class TypedServer final : public Trainer {
 public:
  TypedServer(const Setup& setup, const Device& device)
      : Trainer(setup),
        bags_(workload.layout(), std::vector(workload.features.size(), format_of(setup)), table_options(), device),
        output_(pools ? workload.output_size() : largest_sequence(workload, batches),
                [](std::size_t /*element*/) { return 0.0F; }),
        views_(workload, batches) {
    for (int table = 0; table < bags_.layout().table_count(); ++table) {
      tbe::Table alone = bags_.layout().table(table);
      alone.id = table;
      tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, Device> floats(tbe::Layout({alone}));
      floats.initialize({-0.5F, 0.5F});
      bags_.quantize(table, 0, floats.memory(0).weights);
      bags_.synchronize();
    }
  }

  void forward(int batch) override {
    const std::size_t size = pools ? output_.span.size() : bags_.output_shape(views_[batch]).size();
    bags_.forward(views_[batch], tbe::Span(output_.span.data(), size));
  }

  void backward(int batch) override {
    while (updates_.size() < batch_count)
      updates_.emplace_back(make_update(workload, workload.update_size, updates_.size()), *this);
    const Update& update = updates_[static_cast<std::size_t>(batch % batch_count)];
    tbe::UpdateOptions options;
    options.row_alignment = row_alignment;
    bags_.update_rows(tbe::RowIds<std::int64_t>{update.tables.span, update.rows.span}, update.bytes.span, options);
  }

  void synchronize() override { bags_.synchronize(); }

  std::vector<float> output() override {
    std::vector<float> values(output_.span.size());
    tbe::check(bags_.device().copy(values.data(), output_.span.data(), output_bytes()));
    return values;
  }

  std::size_t output_bytes() const override { return output_.span.size() * sizeof(float); }

  void read_table(int table, float* values) override {
    const tbe::Table& shape = bags_.layout().table(table);
    bags_.read_rows(table, 0, {values, shape.rows * shape.dim});
  }

  TableBytes table_bytes(int table) override {
    const tbe::MatrixView<std::byte> rows = bags_.memory(table).rows;
    return {rows.data, static_cast<std::size_t>(rows.stride)};
  }

  void copy_table(int table, void* target) override {
    const tbe::MatrixView<std::byte> rows = bags_.memory(table).rows;
    tbe::check(bags_.device().copy(target, rows.data, static_cast<std::size_t>(rows.rows * rows.stride)));
  }

 private:
  static constexpr bool pools = !std::is_same_v<Pooling, tbe::Sequence>;

  struct Update {
    DeviceArray<std::int32_t, Device> tables;
    DeviceArray<std::int64_t, Device> rows;
    DeviceArray<std::uint8_t, Device> bytes;

    /// Its bytes are small enough to be finite as any part of a half.
    Update(const HostUpdate& host, TypedServer& server)
        : tables(host.rows.size(), [&](std::size_t i) { return host.tables[i]; }),
          rows(host.rows.size(), [&](std::size_t i) { return host.rows[i]; }),
          bytes(server.bytes_of(host), [&](std::size_t i) { return (i + server.updates_.size()) % 59; }) {}
  };

  static tbe::QuantizedOptions table_options() {
    tbe::QuantizedOptions options;
    options.row_alignment = row_alignment;
    return options;
  }

  static tbe::RowFormat format_of(const Setup& setup) {
    if (const auto format = tbe::row_format_named(setup.variant.substr(0, setup.variant.find('+')))) return *format;
    throw std::invalid_argument("there is no variant '" + setup.variant + "'");
  }

  std::size_t bytes_of(const HostUpdate& update) {
    std::size_t bytes = 0;
    for (const std::int32_t table : update.tables) bytes += table_bytes(table).row_bytes;
    return bytes;
  }

  tbe::QuantizedBags<index_t, Pooling, Device> bags_;
  DeviceArray<float, Device> output_;
  DeviceBatches<index_t, Device> views_;
  std::deque<Update> updates_;
};

}  // namespace bench
