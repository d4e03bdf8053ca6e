// How a warp pools short bags, with several bags for each group of lanes.
//
// A bag of one id is a chain of three loads: its offsets, its id and its row. Taking several bags at once overlaps
// their chains. Each bag's sum is made by the same operations as in BagPooler, so it has the same bits.
#pragma once

#include "feature_lookup.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// The columns that a lane takes of a short bag, in any format: as many as one store of fp32 writes.
inline constexpr int short_bag_chunk = widest_chunk<float>;

template <class Config>
struct ShortBagPooler {
  using index_t = typename Config::index_t;
  using emb_t = typename Config::emb_t;
  using Sums = Floats<short_bag_chunk>;
  static constexpr int bags = Config::bags_in_flight;
  static constexpr unsigned tile = Config::lanes_per_bag * short_bag_chunk;
  static constexpr unsigned max_length = Config::Short::max_length;

  /// It only chooses the faster way, so offsets that are bad need no care here.
  TBE_DETAIL_DEVICE static bool suits(const FeatureLookup<Config>& on, const BagShare& all) {
    // The low half of a 64-bit offset will do.
    const Offsets& offsets = on.call.lookup.offsets;
    const unsigned bytes = offsets.is_64_bit() ? sizeof(std::int64_t) : sizeof(std::int32_t);
    const auto* first = static_cast<const unsigned*>(offsets.data());
    const auto offset = [&](unsigned bag) { return __ldg(strided(first, bag, bytes)); };
    return offset(all.end) - offset(all.begin) <= (all.end - all.begin) * Config::Short::max_mean_length;
  }

  const FeatureLookup<Config>& on;
  RowFormat format = on.format();
  unsigned dim = on.feature.columns.count;
  BagLanes lanes{min<unsigned>(divide_up<unsigned>(dim, short_bag_chunk), Config::lanes_per_bag)};

  /// Each warp takes consecutive bags, until it meets one that is long or bad. Returns those that are left for
  /// BagPooler, which also reports the faults.
  TBE_DETAIL_DEVICE BagShare pool(const BagShare& all) const {
    const unsigned turn = lanes.groups * bags;
    const unsigned own = divide_up(all.end - all.begin, all.warps * turn) * turn;
    const unsigned begin = all.begin + all.warp() * own;
    const unsigned end = min(begin + own, all.end);
    if (begin >= end) return {};
    // Bags past the end, which is where lanes in no group are sent, are empty and store nothing.
    unsigned first = lanes.group < lanes.groups ? begin + lanes.group * bags : end;
    unsigned column = lanes.lane * short_bag_chunk;
#pragma unroll 1
    do {
      const Turn taken = take(first, end);
      bool done = taken.longest <= max_length;
#pragma unroll 1
      for (; done && column < dim; column += tile) done = pool_columns(taken, column);
      if (TBE_DETAIL_UNLIKELY(!__all_sync(all_lanes, done))) return {__shfl_sync(all_lanes, first, 0), end, 1};
      column %= tile;
    } while (__any_sync(all_lanes, (first += turn) < end));
    return {};
  }

  /// A group's consecutive bags.
  struct Turn {
    unsigned first;
    unsigned end;
    unsigned offsets[bags + 1];
    unsigned longest;  // More than `max_length` after bad offsets.
  };

  TBE_DETAIL_DEVICE Turn take(unsigned first, unsigned end) const {
    const Lookup<index_t>& batch = on.call.lookup;
    std::int64_t offsets[bags + 1];
    const auto load = [&](const auto* from) {
      unrolled<bags + 1>([&](int i) { offsets[i] = __ldg(from + min(first + i, end)); });
    };
    if (batch.offsets.is_64_bit()) {
      load(static_cast<const std::int64_t*>(batch.offsets.data()));
    } else {
      load(static_cast<const std::int32_t*>(batch.offsets.data()));
    }
    // Offsets that go down give a huge length.
    std::uint64_t longest = 0;
    unrolled<bags>([&](int i) { longest = max(longest, static_cast<std::uint64_t>(offsets[i + 1]) - offsets[i]); });
    const bool fit = longest <= max_length && batch.holds({offsets[0], offsets[bags]});
    Turn turn{first, end};
    unrolled<bags + 1>([&](int i) { turn.offsets[i] = static_cast<unsigned>(offsets[i]); });
    turn.longest = fit ? static_cast<unsigned>(longest) : max_length + 1;
    return turn;
  }

  /// The next row of each bag.
  struct Rows {
    Resolved ids[bags];
    float weights[bags];
  };

  struct Totals {
    Sums sums[bags];
    float biases[bags];
  };

  /// Returns false if an id is bad.
  TBE_DETAIL_DEVICE bool pool_columns(const Turn& turn, unsigned column) const {
    Totals totals{};
    bool bad_ids = false;
    unsigned round = 0;
#pragma unroll 1
    do {
      const Rows rows = find_rows(turn, round, bad_ids);
      with_rows_format<emb_t>(format, [&](auto stored) { add<decltype(stored)>(rows, computed_once(column), totals); });
    } while (++round < turn.longest);
    store(turn, column, totals);
    return !bad_ids;
  }

  TBE_DETAIL_DEVICE void store(const Turn& turn, unsigned column, Totals& totals) const {
    BagBlock block;
    typename Config::out_t* output = nullptr;
#pragma unroll
    for (int i = 0; i < bags && turn.first + i < turn.end; ++i) {
      const unsigned bag = turn.first + i;
      if (i == 0 || TBE_DETAIL_UNLIKELY(bag == static_cast<unsigned>(block.bags.end))) {
        block = on.call.lookup.bags.block_of(bag, on.number, on.columns());
        output = on.call.output + block.element_of(bag) + column;
      }
      Sums& sum = totals.sums[i];
      const Range positions{computed_once(turn.offsets[i]), computed_once(turn.offsets[i + 1])};
      [[maybe_unused]] const float scale = on.scale_of(positions);
      unrolled<short_bag_chunk>([&](int k) {
        if constexpr (Config::quantized) sum[k] += totals.biases[i];
        if constexpr (scales<typename Config::Pooling>) sum[k] *= scale;
      });
      Chunk<typename Config::out_t, short_bag_chunk>::nearest(sum).store(output, dim - column);
      output += block.stride;
    }
  }

  /// The rows at this place in each bag.
  TBE_DETAIL_DEVICE Rows find_rows(const Turn& turn, unsigned round, bool& bad_ids) const {
    Rows rows;
    index_t ids[bags];
    unrolled<bags>([&](int i) {
      const unsigned position = turn.offsets[i] + round;
      ids[i] = on.id_at(position, position < turn.offsets[i + 1]);
      rows.weights[i] = on.weight_at(position, position < turn.offsets[i + 1]);
    });
    BadIdCheck<Config> check;
    unrolled<bags>([&](int i) {
      rows.ids[i] = on.resolve(ids[i]);
      check.add(ids[i], rows.ids[i]);
      if (!rows.ids[i].present) rows.weights[i] = no_weight;
    });
    bad_ids |= check.any(on.feature);
    return rows;
  }

  /// A lane's columns come in one load where the rows allow it, and otherwise in the format's smallest chunks.
  template <class Format>
  TBE_DETAIL_DEVICE void add(Rows rows, unsigned column, Totals& totals) const {
    using Whole = ChunkForm<Format, short_bag_chunk>;
    const std::byte* zeros = on.zeros();
    const std::byte* first = on.feature.data + (Format::header_bytes + column / Whole::size * Whole::bytes);
    const std::byte* starts[bags];
    unrolled<bags>([&](int i) { starts[i] = on.row_of(rows.ids[i], first, zeros); });
    const RowDecoder<Format> decoder(on);
    const auto add_in = [&](auto form) {
      using Form = decltype(form);
      // A row's later chunks are mostly in the cache once its first have come, so they wait, and save registers.
#pragma unroll
      for (int part = 0; part < Whole::size / Form::size && (part == 0 || column + part * Form::size < dim); ++part) {
        ChunkOf<Format, Form::size> chunks[bags];
        unrolled<bags>([&](int i) { chunks[i] = load_chunk<Form>(starts[i] + part * Form::bytes); });
        if (Format::header_bytes != 0 && part == 0) apply_headers(rows, totals);
        unrolled<bags>([&](int i) {
          decoder.template add<Config::weighted>(chunks[i], rows.weights[i], totals.sums[i].values + part * Form::size);
        });
      }
    };
    if (TBE_DETAIL_LIKELY(Whole::size == smallest_chunk<Format> || Whole::fits(on.feature))) return add_in(Whole{});
    add_in(ChunkForm<Format, smallest_chunk<Format>>{});
  }

  /// Takes the scales of integer rows into their weights, and adds their biases.
  TBE_DETAIL_DEVICE void apply_headers(Rows& rows, Totals& totals) const {
    const std::byte* zeros = on.zeros();
    std::uint32_t headers[bags];
    unrolled<bags>([&](int i) { headers[i] = load_header(on.row_of(rows.ids[i], on.feature.data, zeros)); });
    unrolled<bags>([&](int i) {
      const Affine affine = affine_of(headers[i], rows.weights[i]);
      rows.weights[i] = affine.scale;
      totals.biases[i] += affine.bias;
    });
  }
};

TBE_CUDA_NAMESPACE_END
