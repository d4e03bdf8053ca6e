// The keys of a table as one list of int64, which is how a state_dict holds them.
//
// It has the members of `Header` in order, and then the lists that `each_list` visits, end to end.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "tables.hpp"

namespace tbe_torch {

/// `Self` is a Trainer or a Server.
template <class Self>
struct Keys {
  struct Header {
    tbe::KeyCounts counts;
    std::int64_t rows;
    std::int64_t pending;
    std::int64_t clock;
    std::int64_t sample_cursor;
    std::int64_t sweep_cursor;

    std::int64_t words() const { return header_words + 3 * rows + 2 * pending; }
  };
  static constexpr std::int64_t header_words = sizeof(Header) / sizeof(std::int64_t);

  static void key_counts(Self* self, KeysCall& call) {
    const tbe::detail::KeyTable index =
        tbe::detail::index_of(self->bags.layout().table(call.table), Access::store(self->bags).table(call.table));
    tbe::check(device_of(call.on).copy(call.words.data, &index.state->counts, sizeof(tbe::KeyCounts)));
  }

  static void read_keys(Self* self, KeysCall& call) {
    tbe::detail::KeySnapshot keys;
    tbe::check(tbe::detail::KeyAccess::read(self->bags, call.table, keys, device_of(call.on)));
    const Header header{keys.counts,
                        tbe::detail::size_of(keys.keys),
                        tbe::detail::size_of(keys.pending_keys),
                        keys.clock,
                        keys.sample_cursor,
                        keys.sweep_cursor};
    if (std::exchange(call.words.cols, header.words()) != header.words()) return;
    std::memcpy(call.words.data, &header, sizeof header);
    std::int64_t* next = call.words.span<std::int64_t>().data() + header_words;
    each_list(keys, header, [&](const auto& list, std::int64_t size) { next = std::copy_n(list.begin(), size, next); });
  }

  static void write_keys(Self* self, KeysCall& call) {
    const tbe::Table& table = self->bags.layout().table(call.table);
    Header header{};
    if (call.words.cols >= header_words) header = *static_cast<const Header*>(call.words.data);
    if (std::min(header.rows, header.pending) < 0 || header.rows > table.rows || header.pending > call.words.cols ||
        header.words() != call.words.cols)
      throw std::runtime_error("these are not the keys of a table like \"" + table.name + "\"");
    tbe::detail::KeySnapshot keys;
    const std::int64_t* next = call.words.span<std::int64_t>().data() + header_words;
    each_list(keys, header, [&](auto& list, std::int64_t size) {
      list.assign(next, next + size);
      next += size;
    });
    keys.capacity = table.rows;
    keys.clock = header.clock;
    keys.sample_cursor = header.sample_cursor;
    keys.sweep_cursor = header.sweep_cursor;
    keys.counts = header.counts;
    tbe::detail::KeyImage image;
    tbe::check(image.build(table, call.table, keys));
    tbe::check(tbe::detail::KeyAccess::install(self->bags, call.table, std::move(image), device_of(call.on)));
  }

 private:
  template <class Visit>
  static void each_list(tbe::detail::KeySnapshot& keys, const Header& header, const Visit& visit) {
    visit(keys.keys, header.rows);
    visit(keys.seen, header.rows);
    visit(keys.uses, header.rows);
    visit(keys.pending_keys, header.pending);
    visit(keys.pending_steps, header.pending);
  }
};

}  // namespace tbe_torch
