// Checks the memory of one table, and describes it as kernels read it.
#pragma once

#include "../../core/table_memory.hpp"
#include "descriptors.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A TableMemory without its type.
struct TableBytes : TableMemory<Quantized> {
  std::array<Span<float>, limits::state_slots> state{};
  std::array<float, limits::state_slots> initial_state{};
  Span<std::uint32_t> changed{};
};

inline TableBytes bytes_of(const TableMemory<Quantized>& memory) { return {memory}; }

template <class emb_t>
TableBytes bytes_of(const TableMemory<emb_t>& memory) {
  // A size that would overflow is still past its limit.
  const auto bytes = [](std::int64_t count) {
    return min(max(count, -limits::weights), limits::weights) * std::int64_t{sizeof(emb_t)};
  };
  const MatrixView<emb_t>& weights = memory.weights;
  auto* data = reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<emb_t>*>(weights.data));
  const MatrixView<std::byte> rows(data, weights.rows, bytes(weights.cols), bytes(weights.stride));
  constexpr RowFormat format = format_of<TableType<emb_t>>;
  const TableMemory<Quantized> stored{format, rows, {}, {}, memory.index, memory.key_counts, memory.cache};
  return {stored, memory.state, memory.initial_state, memory.changed};
}

template <class emb_t>
TableMemory<emb_t> memory_of(const TableBytes& bytes) {
  if constexpr (std::is_same_v<emb_t, Quantized>) {
    return bytes;
  } else {
    constexpr std::int64_t size = sizeof(emb_t);
    const MatrixView<std::byte>& rows = bytes.rows;
    const MatrixView<emb_t> view(reinterpret_cast<emb_t*>(rows.data), rows.rows, rows.cols / size, rows.stride / size);
    return {view, bytes.state, bytes.initial_state, bytes.changed, bytes.index, bytes.key_counts, bytes.cache};
  }
}

TBE_DETAIL_COLD inline Status check_weights(const Table& table, int index, const TableBytes& memory) {
  const std::int64_t size = bits_of(memory.format) / 8;
  const std::int64_t rows = memory.rows.rows;
  const std::int64_t cols = memory.rows.cols / size;
  const std::int64_t stride = memory.rows.stride / size;
  if (rows != table.rows || cols != table.dim)
    return invalid("table {} is {} by {}, but its memory is {} by {}", index, table.rows, table.dim, rows, cols);
  if (stride < table.dim) return invalid("table {} has row stride {}, less than its dim {}", index, stride, table.dim);
  TBE_DETAIL_TRY(check_count("elements of row stride", stride, limits::row_stride));
  if (const auto words = divide_up<std::int64_t>(table.rows, 32);
      !memory.changed.empty() && size_of(memory.changed) != words)
    return invalid("table {} needs {} words for its changed rows, but has {}", index, words, memory.changed.size());
  return table.keys ? check_distribution(table.keys->initial, memory.format).in_table(index) : Status{};
}

TBE_DETAIL_COLD inline Status check_encoded_rows(const Table& table, int index, const TableBytes& memory) {
  if (table.keys && !memory.remapping.empty()) return invalid("table {} has keys, so it cannot be pruned", index);
  const MatrixView<std::byte>& rows = memory.rows;
  const RowEncoding encoding{memory.format, table.dim, 1, memory.fp8};
  TBE_DETAIL_TRY(check_encoding(encoding));
  TBE_DETAIL_TRY(check_count("stored rows", rows.rows, limits::rows));
  const std::int64_t ids = memory.remapping.empty() ? rows.rows : size_of(memory.remapping);
  const char* source = memory.remapping.empty() ? "memory" : "remapping";
  if (ids != table.rows)
    return invalid("table {} has {} rows, but its {name} has {}", index, table.rows, ids).about(source);
  if (rows.cols < encoding.row_bytes() || rows.stride < rows.cols)
    return invalid("a row of table {} takes {} bytes as {name}, but its memory has {} with stride {}", index,
                   encoding.row_bytes(), rows.cols, rows.stride)
        .about(name_of(memory.format));
  TBE_DETAIL_TRY(check_count("bytes of row stride", rows.stride, limits::row_stride));
  const auto value_bytes = static_cast<std::uintptr_t>(max(bits_of(memory.format) / 8, 1));
  if ((reinterpret_cast<std::uintptr_t>(rows.data) | static_cast<std::uintptr_t>(rows.stride)) % value_bytes == 0)
    return {};
  return invalid("the rows of table {} are {name}, so they must start at multiples of {} bytes", index, value_bytes)
      .about(name_of(memory.format));
}

/// The kinds of state that a table's memory can hold.
inline StateRoom state_room_in(const TableBytes& memory, int dim, bool has_data) {
  StateRoom room;
  for (std::size_t slot = 0; slot < memory.state.size(); ++slot) {
    const std::int64_t size = has_data && lacks_memory(memory.state[slot]) ? 0 : size_of(memory.state[slot]);
    if (size == memory.rows.rows) room.add(slot, false);
    if (size == memory.rows.rows * dim) room.add(slot, true);
  }
  return room;
}

TBE_DETAIL_COLD inline TableInfo describe(const Layout& layout, int index, const TableBytes& memory) {
  const Table& table = layout.table(index);
  TableInfo info{};
  info.data = memory.rows.data;
  info.stride = static_cast<std::uint32_t>(memory.rows.stride);
  info.dim = table.dim;
  info.format = memory.format;
  info.fp8 = memory.fp8;
  info.row_bytes = static_cast<std::int32_t>(info.encoding().row_bytes());
  const PlainResolver ids{static_cast<std::uint32_t>(table.rows), static_cast<std::uint32_t>(table.padding_row)};
  info.resolver = {ids, memory.remapping, static_cast<std::uint32_t>(memory.rows.rows)};
  info.first_feature = Span(body_of(layout).before)[index].features;
  info.feature_count = static_cast<std::int32_t>(layout.features_of(index).size());
  info.weights_before = layout.weights_before(index);
  info.id = table.id < 0 ? index : table.id;
  info.first_row = table.first_row;
  info.changed = memory.changed.empty() ? nullptr : memory.changed.data();
  for (std::size_t slot = 0; slot < memory.state.size(); ++slot) {
    const std::int64_t size = memory.state[slot].data() == nullptr ? -1 : size_of(memory.state[slot]);
    info.state[slot] = memory.state[slot].data();
    info.resets[slot] = {size == info.rows() * info.dim ? info.dim : size == info.rows(), memory.initial_state[slot]};
  }
  return info;
}

inline Columns columns_in(const Layout& layout, int feature) {
  return {static_cast<std::int32_t>(layout.column_of(feature)), static_cast<std::int32_t>(layout.columns_of(feature))};
}

inline FeatureInfo describe_feature(const Layout& layout, int feature, const TableInfo& table) {
  return {table.data, table.stride, table.resolver.ids, layout.table_of(feature), columns_in(layout, feature)};
}

inline std::uint64_t hash_format(std::uint64_t hash, RowFormat format, Fp8Format fp8) {
  for (const int value : {static_cast<int>(format), fp8.exponent_bits, fp8.exponent_bias})
    hash = hash_combine(hash, value);
  return hash;
}

inline void note_encoding(Encodings& encodings, const TableInfo& table) {
  encodings.widest_row = max<std::int64_t>(encodings.widest_row, table.row_bytes);
  encodings.marks_changes |= table.changed != nullptr;
  const std::int64_t rows = table.resolver.stored_rows;
  encodings.memory.cover(Extent(MatrixView<std::byte>(table.data, rows, table.row_bytes, table.stride)));
  for (int slot = 0; slot < limits::state_slots; ++slot)
    encodings.memory.cover({table.state[slot], rows * table.resets[slot].floats});
  encodings.fingerprint = hash_combine(hash_format(encodings.fingerprint, table.format, table.fp8), rows);
}

TBE_DETAIL_NAMESPACE_END
