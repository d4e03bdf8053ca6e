// An owner without its types, so that saving and loading are compiled once.
#pragma once

#include <set>

#include "../../ops/bind.hpp"
#include "manifest.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

template <class Bags>
inline constexpr bool is_quantized =
    std::is_same_v<decltype(std::declval<const Bags&>().tables()), const TableSet<Quantized>&>;

template <class Bags>
using ModelOf = std::decay_t<decltype(Access::model(std::declval<const Bags&>()))>;

/// Makes a call of an owner's model that takes a lease last.
template <class Bags, class Member, class... Arguments>
Status call_model(const Bags& bags, const typename Bags::device_type& device, Member member, Arguments&&... arguments) {
  const auto call = [&](auto& lease) {
    return (Access::model(bags).*member)(std::forward<Arguments>(arguments)..., lease);
  };
  return Access::attempt(bags, device, call);
}

/// Whether a table may grow by itself. A graph would be left with its old address.
template <class Bags>
bool can_move(const Bags& bags) {
  return is_quantized<Bags> && !Access::model(bags).lender().is_in_graphs();
}

template <class T>
ByteRows byte_rows(T* data, std::int64_t rows, std::int64_t row_bytes) {
  return {reinterpret_cast<std::byte*>(data), rows, row_bytes};
}

inline void set_bit(std::vector<std::uint8_t>& bits, std::int64_t place, bool value) {
  std::uint8_t& byte = bits[static_cast<std::size_t>(place / 8)];
  byte = static_cast<std::uint8_t>((byte & ~(1 << place % 8)) | (value ? 1 << place % 8 : 0));
}

inline bool has_any_bit(const std::vector<std::uint8_t>& bits) {
  return std::any_of(bits.begin(), bits.end(), [](std::uint8_t byte) { return byte != 0; });
}

/// A table, with its arrays in device memory.
struct LiveTable : SavedTable {
  bool is_whole = false;  // Its layout gives it no id or first row, as that of a shard would.
  bool can_follow_growth = false;
  std::vector<int> features;  // Those that read it.
  ByteRows weight_rows;
  const Overlay* overlay = nullptr;  // As in StoredTable.
  std::array<ByteRows, limits::state_slots> state_rows;
  ByteRows changed_bytes;
  ByteRows remapping_rows;
  std::array<float, limits::state_slots> initial_state{};
  std::optional<Distribution> saved_start;  // For a load: the start of keys that the saved table had by default.
  std::int64_t dropped_keys = 0;            // For a partial load: those that it had no room for.
  KeySnapshot snapshot;                     // For a save, without the lists that `reader` reads.
  IndexReader reader;
  const Unsent* unsent = nullptr;   // For a save, if it tracks changes.
  std::vector<std::uint8_t> ahead;  // As in StoredTable.
};

/// The `copy` of some device.
using Copy = std::function<Status(void* to, const void* from, std::size_t bytes)>;

template <class Device>
Copy copy_on(const Device& device) {
  return [&device](void* to, const void* from, std::size_t bytes) { return device.copy(to, from, bytes); };
}

/// It stands for the owner's device where only copies are needed.
struct OwnerView {
  static constexpr bool has_data = true;

  Manifest manifest;  // Without its tables.
  std::vector<LiveTable> tables;
  std::vector<std::string> policies;  // The names of the poolings that it was compiled for. Sequence alone has none.
  std::vector<std::pair<int, FeaturePooling>> adopted;  // The features that are to take the file's pooling.
  bool drops_keys = false;                              // A load may leave out the keys that score worst.
  bool has_own_rates = false;                           // Its optimizer is a PerTable.
  StepRecord* step_record = nullptr;                    // On the device.
  Layout layout;                                        // With `set_poolings`: what it changes.
  std::function<Status(const Layout&)> set_poolings;    // For a load, if the features can differ.
  Copy copy;
  std::function<void(std::uint64_t)> name_history;
  /// For a load, before its first write.
  std::function<Status(int table, bool replaces_bits)> expect_load;
  std::function<void()> leave_version;
  std::function<Status(int table, IndexReader&, KeySnapshot&)> open_keys;
  std::function<Status(Span<KeySnapshot* const>)> read_plans;
  /// For a load. It builds an index now, and returns the step that puts it in place.
  std::function<Status(int table, const KeySnapshot&, std::function<Status()>& install)> build_keys;
};

template <class T>
using TagMember = decltype(std::string(T::tag));

template <class Optimizer>
SavedOptimizer describe_optimizer(const Optimizer& optimizer) {
  SavedOptimizer saved;
  if constexpr (has<TagMember, Optimizer>) saved.tag = Optimizer::tag;
  if constexpr (has<SettingsMember, Optimizer>) {
    for (const Setting& setting : optimizer.settings()) saved.settings[setting.name] = setting.value;
  }
  for (const StateSlot& slot : state_of(optimizer).slots) saved.slots.push_back({slot.name, slot.per_weight});
  return saved;
}

TBE_DETAIL_COLD inline void describe_layout(const Layout& layout, OwnerView& view) {
  std::set<std::string> names;
  view.manifest.has_one_pooling = !names_poolings(layout) && !view.policies.empty();
  for (const Table& table : layout.tables()) {
    const std::int64_t place = size_of(view.tables);
    LiveTable& live = view.tables.emplace_back();
    static_cast<Table&>(live) = table;
    live.is_whole = table.id < 0 && table.first_row == 0;
    if (table.id < 0) live.id = place;
    live.prefix = names.insert(table.name).second ? table.name : text(table.name, "#", place);
    live.stored_rows = table.rows;
  }
  for (int feature = 0; feature < layout.feature_count(); ++feature) {
    LiveTable& read = Span(view.tables)[view.manifest.features.emplace_back(layout.table_of(feature))];
    read.features.push_back(feature);
    if (const std::string& name = Span(body_of(layout).features)[feature].name; !name.empty())
      resized(view.manifest.feature_names, layout.feature_count())[feature] = name;
    if (view.policies.empty()) continue;
    read.poolings.push_back(names_poolings(layout) ? Span(body_of(layout).features)[feature].pooling
                                                   : FeaturePooling{view.policies[0]});
  }
}

inline void describe_memory(const StoredTable& memory, LiveTable& table, Manifest& manifest) {
  table.format = memory.format;
  table.stored_rows = memory.rows.rows;
  table.weight_rows = memory.rows;
  table.overlay = memory.overlay;
  table.initial_state = memory.initial_state;
  table.step = memory.step;
  for (std::size_t slot = 0; slot < table.optimizer.slots.size(); ++slot) {
    const int floats = table.optimizer.slots[slot].per_weight ? table.dim : 1;
    table.state_rows[slot] = byte_rows(memory.state[slot].data(), table.rows, 4 * floats);
  }
  if (manifest.tracks_changes) table.changed_bytes = byte_rows(memory.changed.data(), table.changed().shape[0], 1);
  if (manifest.kind == FileKind::quantized) manifest.fp8 = memory.fp8;
  if (memory.remapping.empty()) return;
  table.remapping_bits = memory.remapping.is_64_bit() ? 64 : 32;
  table.remapping_rows = byte_rows(const_cast<void*>(memory.remapping.data()), table.rows, table.remapping_bits / 8);
}

/// Reads only what never changes, which leaves out the history and the step record. It refers to `device`.
template <class Bags>
TBE_DETAIL_COLD OwnerView view_of(const Bags& bags, const typename Bags::device_type& device) {
  static_assert(Bags::device_type::has_data, "tbe: tables on this device have no data to save or load");
  using Model = ModelOf<Bags>;
  Model& model = Access::model(bags);
  const auto calling = [&](auto member) {
    return [&bags, &device, member](auto&&... arguments) { return call_model(bags, device, member, arguments...); };
  };
  OwnerView view;
  view.copy = copy_on(device);
  view.name_history = [&model](std::uint64_t identity) { model.name_history(identity); };
  view.leave_version = [&model] { model.leave_version(); };
  view.open_keys = calling(&Model::open_index);
  view.read_plans = calling(&Model::read_plans);
  view.expect_load = calling(&Model::expect_load);
  view.build_keys = [&](int table, const KeySnapshot& snapshot, std::function<Status()>& install) -> Status {
    const auto image = std::make_shared<KeyImage>(model.store()[table].index.size());
    TBE_DETAIL_TRY(image->build(bags.layout().table(table), table, snapshot, model.source()));
    if (!image->plans.empty()) model.expect_plans();
    install = [&, table, image] { return call_model(bags, device, &Model::install, table, std::move(*image)); };
    return {};
  };
  for (const ListedPolicy& policy : model.poolings().policies)
    if (model.poolings().pools) view.policies.emplace_back(policy.name);
  view.manifest.has_own_score = model.has_own_score() && bags.layout().has_keys();
  describe_layout(bags.layout(), view);
  if constexpr (is_quantized<Bags>) {
    view.manifest.kind = FileKind::quantized;
    if (!view.tables.empty()) view.manifest.row_alignment = bags.encoding(0).alignment;
  } else {
    const auto optimizer_of = [&](int table) {
      return with_optimizer(bags.optimizer(), table, [](const auto& own) { return describe_optimizer(own); });
    };
    view.has_own_rates = is_per_table<std::decay_t<decltype(bags.optimizer())>>;
    if (!view.has_own_rates || !view.tables.empty()) view.manifest.optimizer = optimizer_of(0);
    for (int table = 0; table < size_of(view.tables); ++table) Span(view.tables)[table].optimizer = optimizer_of(table);
    view.manifest.tracks_changes = bags.tracks_changes();
  }
  int place = 0;
  for (LiveTable& table : view.tables) {
    const StoredTable& memory = model.store()[place++];
    describe_memory(memory, table, view.manifest);
    table.can_follow_growth = can_move(bags) && (!memory.is_lent || memory.overlay != nullptr);
  }
  return view;
}

/// A view with the history and the step record too.
template <class Bags>
Status read_view(const Bags& bags, const typename Bags::device_type& device, OwnerView& view) {
  view = view_of(bags, device);
  view.manifest.set_history(bags.history());
  view.manifest.unsent_until = Access::model(bags).unsent_until;
  view.manifest.lists_lag = Access::model(bags).lists_lag();
  for (int table = 0; table < size_of(view.tables); ++table) {
    LiveTable& live = Span(view.tables)[table];
    if (view.manifest.tracks_changes) live.unsent = &Span(Access::model(bags).files())[table];
    const Span<const std::uint8_t> ahead = Access::model(bags).store()[table].ahead;
    if (view.manifest.identity != strayed) live.ahead.assign(ahead.begin(), ahead.end());
    live.is_ahead = !live.ahead.empty();
  }
  if (view.manifest.kind != FileKind::training) return {};
  TBE_DETAIL_TRY(
      device.copy(&view.manifest.record, view.step_record = bags.tables().step_record(), sizeof(StepRecord)));
  std::vector<TableStep> steps(view.tables.size());
  TBE_DETAIL_TRY(device.copy(steps.data(), view.manifest.record.tables, steps.size() * sizeof(TableStep)));
  for (std::size_t table = 0; table < steps.size(); ++table) view.tables[table].step = steps[table];
  return {};
}

/// Returns `load()`, which may write any rows of an owner as if it had no caches. If it fails halfway, the owner is
/// left off its version. If it succeeds, that is as after any other change.
template <class Bags, class Load>
FileStatus past_caches(Bags& bags, const typename Bags::device_type& device, const Load& load) {
  TBE_DETAIL_TRY(Access::model(bags).expect_rewrite("load"));
  TBE_DETAIL_TRY(bags.try_flush(device));
  const History before = bags.history();
  FileStatus loaded = without_throwing([&]() -> FileStatus { return load(); });
  if (loaded.ok()) {
    bags.set_history(before);
    Access::model(bags).note_change();
  }
  TBE_DETAIL_TRY(stages::sync_caches(Access::contents(bags.tables()), SyncCacheCall::Way::reload, device));
  TBE_DETAIL_TRY(device.copy(nullptr, nullptr, 0));
  return loaded;
}

/// The body of a `try_` form that takes an owner.
template <class Bags, class Call>
TBE_DETAIL_ERROR_ABI FileStatus attempt(const Bags& bags, const Call& call) {
  if (bags.tables().fault_record() == nullptr) return invalid("this owner has been moved from");
  const AtHome at_home(Access::model(bags).source().home());
  return without_throwing([&]() -> FileStatus { return call(); });
}

/// The same for a call that no prefetch may run beside, so that it finds the keys and the rows of one moment.
template <class Bags, class Call>
TBE_DETAIL_ERROR_ABI FileStatus attempt_paused(const Bags& bags, typename Bags::On on, const Call& call) {
  FileStatus result;
  const Status paused = Access::attempt(bags, on, [&](auto& lease) -> Status {
    TBE_DETAIL_TRY(lease.pause());
    static_cast<void>(result = attempt(bags, call));
    return {};
  });
  return paused.ok() ? result : paused;
}

TBE_DETAIL_IO_NAMESPACE_END
