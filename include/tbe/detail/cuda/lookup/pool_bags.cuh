// How a warp pools bags of any length, with one bag for each group of lanes.
#pragma once

#include "feature_lookup.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// A warp's list, in shared memory, of the rows that it is about to add: a stretch for each group of lanes.
/// Entries are read two at a time.
template <class Config>
struct RowList {
  using Factor = std::conditional_t<Config::quantized, Affine, float>;
  static constexpr int size = warp_size * Config::rows_in_flight;

  alignas(16) const std::byte* rows[size];
  alignas(16) Factor factors[Config::weighted ? size : 1];
};

/// Pools some of a feature's bags. The whole warp stays in step.
///
/// A group of lanes takes its bag a stretch at a time. First each lane checks a share of the ids and lists their rows;
/// then all of them walk the list, each adding its own columns.
template <class Config, class Cut>
struct BagPooler {
  using index_t = typename Config::index_t;
  using Factor = typename RowList<Config>::Factor;
  using Sums = Floats<Cut::largest>;
  static constexpr bool scaled = scales<typename Config::Pooling>;
  static constexpr int in_flight = Config::rows_in_flight;
  /// The rows that are added at once at a stretch's end, or where registers are short. It divides `in_flight`.
  static constexpr int few = in_flight % 4 == 0 ? in_flight / 2 : 2;
  /// Fewer where registers are short; a wide row has a whole warp to load its ids.
  static constexpr int ids_in_flight = !Config::quantized && (Config::weighted || scaled || Cut::tiled)
                                           ? divide_up(Config::Own::ids_in_flight, 2)
                                           : Config::Own::ids_in_flight;

  const FeatureLookup<Config>& on;
  RowList<Config>& list;
  Findings& findings;
  Cut cut;
  BagLanes lanes{Cut::tiled ? min<unsigned>(cut.chunks, Config::lanes_per_bag) : cut.chunks};
  unsigned mask = __ballot_sync(all_lanes, lanes.group < lanes.groups);
  int stretch = static_cast<int>(lanes.count) * in_flight;

  TBE_DETAIL_DEVICE void pool(const BagShare& share) const {
    const unsigned first = share.begin + share.warp() * lanes.groups;
    if (lanes.group >= lanes.groups || first >= share.end) return;
    unsigned bag = first + lanes.group;
    do {
      unsigned tile = 0;
      do {
        pool_tile(bag, share.end, tile);
      } while (Cut::tiled && (tile += lanes.count) < cut.chunks);
    } while (__any_sync(mask, (bag += share.warps * groups_again()) < share.end));
  }

  /// A scale, or eight rows and eight sums, leave no register for it, so it is worked out anew.
  TBE_DETAIL_DEVICE unsigned groups_again() const {
    return scaled || (!Cut::tiled && Cut::largest == 8) ? small_quotient(warp_size, computed_once(lanes.count))
                                                        : lanes.groups;
  }

  /// `tile` is the first of the chunks that the group sums.
  TBE_DETAIL_DEVICE void pool_tile(unsigned bag, unsigned end, unsigned tile) const {
    const Range positions = positions_of(bag, end);
    const Ids ids{static_cast<unsigned>(positions.begin), bag < end ? static_cast<int>(positions.size()) : 0};
    Sums total = sum_rows(ids, tile);
    if constexpr (scaled) {
      const float scale = on.scale_of(positions_of(bag, end));
      unrolled<Cut::largest>([&](int i) { total[i] *= scale; });
    }
    if (bag < end && (!Cut::tiled || tile + lanes.lane < cut.chunks))
      store(total, Cut::tiled ? computed_once(bag) : bag, (tile + lanes.lane) * cut.size());
  }

  /// Each tile and each mean reads them again, which saves registers. Groups past the last bag take that one as empty,
  /// which is less code than idling, and store nothing.
  TBE_DETAIL_DEVICE Range positions_of(unsigned bag, unsigned end) const {
    constexpr bool short_of_registers = Cut::tiled || Cut::largest == 8 || scaled || Config::weighted;
    const unsigned last = (short_of_registers ? computed_once(end) : end) - 1;
    return findings.positions_of(on.call.lookup, static_cast<std::int32_t>(min(bag, last)));
  }

  /// What is left of a bag.
  struct Ids {
    unsigned position;
    int count;
  };

  TBE_DETAIL_DEVICE Sums sum_rows(Ids ids, unsigned tile) const {
    int longest = largest_of_lanes(ids.count, mask, lanes.groups * lanes.count);
    Sums total{};
    float bias = 0;
    do {
      const int rows = computed_once(min(longest, stretch));
      list_rows(ids, computed_once(static_cast<int>(round_up<unsigned>(rows, few))), tile);
      __syncwarp(mask);
      // Lanes past the end of a wide row repeat its last chunk.
      const unsigned own_bytes = (Cut::tiled ? min(lanes.lane, cut.chunks - 1 - tile) : lanes.lane) * cut.bytes();
      cut.with_form([&](auto form) { add_stretch<decltype(form)>(rows, own_bytes, total, bias); });
      __syncwarp(mask);
      ids.count -= stretch;
      ids.position += stretch;
    } while ((longest -= stretch) > 0);
    if constexpr (Config::quantized) unrolled<Cut::largest>([&](int i) { total[i] += bias; });
    return total;
  }

  /// Fills `slots` places of the group's stretch with the rows of `bag`, and then with the zero row.
  TBE_DETAIL_DEVICE void list_rows(const Ids& bag, int slots, unsigned tile) const {
    const unsigned skipped = cut.header_bytes() + tile * cut.bytes();
    const std::byte* columns = computed_once(on.feature.data + skipped);
    const std::byte* zeros = on.zeros();
    const int step = static_cast<int>(lanes.count);
    BadIdCheck<Config> check;
#pragma unroll 1
    for (int first = static_cast<int>(lanes.lane); first < slots; first += ids_in_flight * step) {
      const unsigned position = bag.position + first;
      const unsigned place = lanes.group * stretch + first;
      index_t ids[ids_in_flight];
      float weights[ids_in_flight];
      unrolled<ids_in_flight>([&](int i) {
        ids[i] = on.id_at(position + i * step, i * step < bag.count - first);
        weights[i] = on.weight_at(position + i * step, i * step < bag.count - first);
      });
      const auto for_each_slot = [&](auto body) {
#pragma unroll
        for (int i = 0; i < ids_in_flight && (i == 0 || i * step < slots - first); ++i) body(i);
      };
      [[maybe_unused]] std::uint32_t headers[ids_in_flight]{};
      for_each_slot([&](int i) {
        const Resolved id = on.resolve(ids[i]);
        check.add(ids[i], id);
        const std::byte* row = on.row_of(id, columns, zeros);
        list.rows[place + i * step] = row;
        weights[i] = id.present ? weights[i] : no_weight;
        if constexpr (Config::quantized) {
          headers[i] = id.present && cut.header_bytes() != 0 ? load_header(row - skipped) : unit_header;
        } else if constexpr (Config::weighted) {
          list.factors[place + i * step] = weights[i];
        }
      });
      if constexpr (Config::quantized)
        for_each_slot([&](int i) { list.factors[place + i * step] = affine_of(headers[i], weights[i]); });
    }
    if (TBE_DETAIL_LIKELY(!check.any(on.feature))) return;
#pragma unroll 1
    for (int slot = static_cast<int>(lanes.lane); slot < min(stretch, bag.count); slot += step) {
      const unsigned place = lanes.group * stretch + slot;
      if (list.rows[place] == on.zeros()) list_backing_row(bag.position + slot, place, tile);
    }
  }

  /// Lists an id's backing row, if it has one, in place of the zero row. The first tile notes a bad id.
  TBE_DETAIL_DEVICE void list_backing_row(unsigned position, unsigned place, unsigned tile) const {
    const auto* row = on.call.lookup.backing.row_at(computed_once(on.feature.table), position, findings, tile == 0);
    if (row == nullptr) return;
    list.rows[place] = row + cut.header_bytes() + tile * cut.bytes();
    if constexpr (Config::quantized) {
      const std::uint32_t header = cut.header_bytes() != 0 ? load_header(row) : unit_header;
      list.factors[place] = affine_of(header, on.weight_at(position, true));
    } else if constexpr (Config::weighted) {
      list.factors[place] = on.weight_at(position, true);
    }
  }

  template <class Form>
  TBE_DETAIL_DEVICE void add_stretch(int rows, unsigned own_bytes, Sums& total, float& bias) const {
    // Eight rows of 16 bytes take half of a thread's 64 registers, which weights, or tiles of eight sums, do not leave.
    constexpr bool heavy = Form::Format::bits > 8 && (Config::weighted || (Cut::tiled && Cut::largest == 8));
    const RowDecoder<typename Form::Format> decoder(on);
    const std::byte* const* listed = list.rows + lanes.group * stretch;
    [[maybe_unused]] const Factor* factors = list.factors + (Config::weighted ? lanes.group * stretch : 0);
    const auto add_rows = [&](auto count_constant) {
      constexpr int count = decltype(count_constant)::value;
      ChunkOf<typename Form::Format, Form::size> chunks[count];
      for_each_entry<count>(listed, [&](int i, auto row) { chunks[i] = load_chunk<Form>(row + own_bytes); });
      if constexpr (Config::weighted) {
        for_each_entry<count>(factors, [&](int i, Factor factor) {
          if constexpr (Config::quantized) {
            decoder.template add<true>(chunks[i], factor.scale, total.values);
            if constexpr (Form::Format::header_bytes != 0) bias += factor.bias;
          } else {
            decoder.template add<true>(chunks[i], factor, total.values);
          }
        });
        factors += count;
      } else {
        unrolled<count>([&](int i) { decoder.template add<false>(chunks[i], 1, total.values); });
      }
      rows -= count;
      listed += count;
    };
    constexpr bool deep = in_flight > few && (!heavy || in_flight <= Config::Own::weighted_rows_in_flight);
    if constexpr (deep) {
#pragma unroll 1
      while (rows > in_flight - few) add_rows(std::integral_constant<int, in_flight>{});
    }
    // The bound on turns follows from the loop above. It lets the compiler see that there is usually only one.
#pragma unroll 1
    for (int turn = 0; rows > 0 && (!deep || turn < in_flight / few - 1); ++turn)
      add_rows(std::integral_constant<int, few>{});
  }

  template <int count, class Entry, class Body>
  TBE_DETAIL_DEVICE static void for_each_entry(const Entry* entries, Body body) {
    using FactorPair = std::conditional_t<Config::quantized, float4, float2>;
    using Pair = std::conditional_t<std::is_pointer_v<Entry>, ulonglong2, FactorPair>;
    unrolled<count / 2>([&](int i) {
      const Pair loaded = reinterpret_cast<const Pair*>(entries)[i];
      Entry pair[2];
      std::memcpy(pair, &loaded, sizeof pair);
      body(2 * i, pair[0]);
      body(2 * i + 1, pair[1]);
    });
  }

  TBE_DETAIL_DEVICE void store(const Sums& total, unsigned bag, unsigned column) const {
    // A chunk whose size is not known goes out four columns at a time.
    constexpr int size = Cut::tiled ? 4 : Cut::largest;
    const int count = Cut::tiled ? min<int>(cut.size(), on.feature.columns.count - column) : size;
    auto* output = on.call.output +
                   on.call.lookup.bags.element_of(static_cast<std::int32_t>(bag), on.number, on.columns()) + column;
    unrolled<Cut::largest / size>([&](int part) {
      if (part > 0 && count <= part * size) return;
      Floats<size> values;
      unrolled<size>([&](int i) { values[i] = total[part * size + i]; });
      Chunk<typename Config::out_t, size>::nearest(values).store(output + part * size, count - part * size);
    });
  }
};

TBE_CUDA_NAMESPACE_END
