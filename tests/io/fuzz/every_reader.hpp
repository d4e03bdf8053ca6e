// Gives one file to every call that reads files, and says which promise was broken, if any.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <tbe/io/open.hpp>
#include <tbe/tbe.hpp>
#include <utility>
#include <vector>

namespace test::fuzz {

using Poolings = tbe::PerFeature<tbe::Sum, tbe::Mean, tbe::Max, tbe::Sequence>;
using Trainer = tbe::EmbeddingBags<std::int32_t, tbe::Half, tbe::Adam, Poolings>;
using Server = tbe::QuantizedBags<std::int32_t, tbe::PerFeature<tbe::Sequence, tbe::Max, tbe::Sum>>;

/// Those of most files in the corpus.
inline tbe::Layout usual_layout() { return {{{"user", 9, 4}, {"item", 12, 3}}, {0, 1, 1}}; }

class EveryReader {
 public:
  /// It also writes `path` with ".saved" added.
  EveryReader(std::string path, tbe::Checksums checksums) : path_(std::move(path)), checksums_(checksums) {}

  /// Returns how many loads took the file. Throws `std::logic_error` if a promise is broken.
  int run() {
    tbe::Shape shape;
    taken(tbe::try_tensor_shape(path_, "user.weights", shape, checksums_));
    tbe::FileInfo info;
    const bool opens = taken(tbe::try_inspect(path_, info, checksums_));
    if (shape.rows > 0) read_foreign();
    if (!opens) return loads_;
    if (checksums_ == tbe::Checksums::verify) taken(tbe::try_verify_checksums(path_));
    if (info.kind != tbe::FileKind::delta) read_extras(info);

    // Owners that the file was not made for, and then those that it describes.
    const std::vector<std::int32_t> remapping{3, -1, 2, -1, -1, 1, -1, -1, -1, -1, -1, 0};
    tbe::QuantizedOptions pruned;
    pruned.row_alignment = 16;
    pruned.remappings = {{}, remapping};
    load_each_way(Server(usual_layout(), {tbe::RowFormat::int8, tbe::RowFormat::int4}, pruned), info);
    load_each_way(Trainer(usual_layout(), {}, tracking()), info);
    tbe::Table keyed("keyed", 12, 3);
    keyed.keys = tbe::Keys{{}, 2, 5, tbe::Eviction::lru, 0, 1, 2};
    load_each_way(Trainer(tbe::Layout({keyed}), {}, tracking()), info);
    if (!is_small(info)) return loads_;
    if (info.kind == tbe::FileKind::quantized) serve({checksums_, tbe::Bounds::skip});
    try {
      load_each_way(Server(info.layout, info.formats, info.options), info);
      load_each_way(Trainer(info.layout, {}, tracking()), info);
    } catch (const tbe::Error&) {
      // Not every layout suits these owners: it may have a pooling of its own, for one.
    }
    return loads_;
  }

 private:
  static tbe::TrainingOptions tracking() { return {tbe::Bounds::fail, 0, {}, true}; }

  static bool is_small(const tbe::FileInfo& info) {
    const tbe::Layout& layout = info.layout;
    for (const tbe::Table& table : layout.tables()) {
      if (table.keys && table.keys->pending > 1 << 16) return false;
    }
    return layout.table_count() <= 16 && layout.max_dim() <= 1024 &&
           layout.weights_before(layout.table_count()) <= 1 << 16 && info.options.row_alignment <= 256;
  }

  /// A small file must never get as far as exhausting memory, or make anything throw.
  static bool taken(const tbe::FileStatus& status) {
    const tbe::Code code = status.code();
    if (code != tbe::Code::ok && code != tbe::Code::bad_file)
      throw std::logic_error("a file was not refused as a bad file: " + status.message());
    return status.ok();
  }

  template <class Bags>
  static std::vector<std::byte> rows_of(const Bags& bags) {
    std::vector<std::byte> all;
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      const auto rows = tbe::detail::bytes_of(bags.memory(table)).rows;
      for (std::int64_t row = 0; row < rows.rows; ++row)
        all.insert(all.end(), rows.row(row), rows.row(row) + rows.cols);
    }
    return all;
  }

  /// A refusal changes nothing, and whatever loads can be saved and read again.
  template <class Bags, class Load>
  void attempt(Bags& bags, const Load& load) {
    const std::vector<std::byte> before = rows_of(bags);
    const std::uint64_t version = bags.version();
    if (!taken(load())) {
      if (rows_of(bags) != before || bags.version() != version) throw std::logic_error("a refusal changed the owner");
      return;
    }
    if (++loads_ % 4 != 1) return;
    tbe::FileStatus status = tbe::try_save(bags, path_ + ".saved");
    // A file may have two shards that overlap, which an owner may hold but not save.
    if (status.code() == tbe::Code::invalid_argument) return;
    if (status.ok()) status = tbe::try_verify_checksums(path_ + ".saved");
    if (!status.ok()) throw std::logic_error("what was loaded cannot be saved and read: " + status.message());
  }

  template <class Bags>
  void load_each_way(Bags bags, const tbe::FileInfo& info) {
    if (info.kind == tbe::FileKind::delta) {
      bags.set_version(info.from_version);
      return attempt(bags, [&] { return tbe::try_load_delta(bags, path_, checksums_); });
    }
    for (const int way : {0, 1, 2}) {
      tbe::LoadOptions options;
      options.checksums = checksums_;
      options.allow_other_settings = true;
      options.partial = way > 0;
      options.weights_only = way > 1;
      attempt(bags, [&] { return tbe::try_load(bags, path_, options); });
    }
  }

  void read_foreign() {
    Server server(usual_layout(), {tbe::RowFormat::fp8, tbe::RowFormat::int2});
    attempt(server, [&] { return tbe::try_load_tensor(server, 0, path_, "user.weights", checksums_); });
    serve({checksums_, tbe::Bounds::skip, {"user.weights"}});
  }

  /// Whatever opens can be looked up, changed and saved, even if its index or its remapping is nonsense.
  void serve(const tbe::OpenOptions& options) {
    std::optional<tbe::QuantizedBags<std::int64_t, Poolings>> server;
    if (!taken(tbe::try_open(server, path_, options)) || !server) return;
    const tbe::Layout layout = server->layout();
    if (layout.total_dim() > 1 << 16 || layout.weights_before(layout.table_count()) > 1 << 16) return;
    tbe::BatchBuilder<std::int64_t> builder(layout);
    for (int feature = 0; feature < layout.feature_count(); ++feature) {
      const int table = layout.table_of(feature);
      std::vector<std::int64_t> ids{0, 1, 2, 3, 5, 8, layout.table(table).rows - 1};
      if (layout.table(table).keys) ids = server->keys(table);
      ids.resize(16, 7);
      builder.add(feature, ids);
    }
    std::vector<float> output(static_cast<std::size_t>(layout.total_dim()));
    for (std::int32_t table = 0; table < layout.table_count(); ++table) {
      const std::int64_t id = table;
      const std::vector<float> values(static_cast<std::size_t>(layout.table(table).dim));
      static_cast<void>(server->try_forward(builder.batch(), output));
      static_cast<void>(server->try_update_rows(tbe::RowIds<std::int64_t>{{&table, 1}, {&id, 1}}, values));
    }
    static_cast<void>(tbe::try_save(*server, path_ + ".saved"));
  }

  void read_extras(const tbe::FileInfo& info) {
    std::vector<float> dense(6);
    std::string position;
    tbe::LoadOptions options;
    options.checksums = checksums_;
    options.partial = options.weights_only = true;
    options.tensors["dense"] = tbe::TensorView(dense, {2, 3});
    options.strings["position"] = &position;
    if (info.tensors.empty()) return;
    taken(tbe::try_read_tensor(path_, "dense", options.tensors["dense"], checksums_));
    Trainer trainer(usual_layout());
    attempt(trainer, [&] { return tbe::try_load(trainer, {path_, path_}, options); });
    attempt(trainer, [&] { return tbe::try_load(trainer, path_, options); });
  }

  std::string path_;
  tbe::Checksums checksums_;
  int loads_ = 0;
};

}  // namespace test::fuzz
