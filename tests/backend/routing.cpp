// The routing operations, with exactly the memory that they ask for.
#include <algorithm>
#include <limits>
#include <numeric>

#include "../support/trial.hpp"
#include "mirror.hpp"
#include "routing_reference.hpp"

namespace test::routing {

/// So that small inputs are shared among threads.
template <class Base>
struct SmallTasks : Base {
  static constexpr int task_bytes = 64;
};

namespace {

using Int32s = std::vector<std::int32_t>;
using std::int32_t;
using std::int64_t;

constexpr int64_t spare = -77;
constexpr int64_t most32 = std::numeric_limits<int32_t>::max();
constexpr int64_t most64 = std::numeric_limits<int64_t>::max();

template <class T>
Ints ints_of(const Mirror<T>& mirror) {
  const std::vector<T> values = to_host<T>(mirror.span());
  return {values.begin(), values.end()};
}

class Router {
 public:
  explicit Router(const tbe::RoutingLimits& largest, int threads = 1)
      : device(make_device<TunedDevice<SmallTasks>>(Spec().with(&Spec::threads, threads))),
        scratch_(bytes_for(largest) + 1),
        record_(std::vector<tbe::RoutingRecord>(1)) {
    workspace = {{scratch_.span().data() + 1, scratch_.span().size() - 1}, record_.span().data()};
  }

  /// What the call returned, or else what it left in the record.
  tbe::Status outcome(const tbe::Status& returned) const {
    const tbe::Status recorded = tbe::ops::synchronize(workspace, device);
    require_ok(tbe::ops::synchronize(workspace, device));
    return returned.ok() ? recorded : returned;
  }

  TunedDevice<SmallTasks> device;
  tbe::RoutingWorkspace workspace;

 private:
  static std::size_t bytes_for(const tbe::RoutingLimits& largest) {
    std::size_t bytes = 0;
    require_ok(tbe::ops::routing_bytes(largest, bytes));
    return bytes;
  }

  Mirror<std::byte> scratch_;
  Mirror<tbe::RoutingRecord> record_;
};

template <class Container>
int64_t count(const Container& values) {
  return static_cast<int64_t>(values.size());
}

template <class Value>
struct Result {
  tbe::Status status;
  Value value;

  const Value& get() const {
    require_ok(status);
    return value;
  }
  void fails(const std::string& message, tbe::Code code = tbe::Code::invalid_argument) const {
    require_error(status, code, {message});
  }
};

template <class length_t, class offset_t>
Result<Ints> offsets_of(const Ints& lengths, int threads = 1) {
  const Router router({0, count(lengths)}, threads);
  const Mirror<length_t> input(lengths);
  const Mirror<offset_t> output(Ints(lengths.size() + 1, spare));
  return {router.outcome(tbe::ops::lengths_to_offsets(input.span(), output.span(), router.workspace, router.device)),
          ints_of(output)};
}

template <class offset_t, class length_t>
Result<Ints> lengths_of(const Ints& offsets, int threads = 1) {
  const Router router({}, threads);
  const Mirror<offset_t> input(offsets);
  const Mirror<length_t> output(Ints(offsets.size() - 1, spare));
  return {router.outcome(tbe::ops::offsets_to_lengths(input.span(), output.span(), router.workspace, router.device)),
          ints_of(output)};
}

template <class index_t, class length_t>
struct MirroredJagged {
  explicit MirroredJagged(const Flat& flat) : indices(flat.indices), lengths(flat.lengths), weights(flat.weights) {}

  tbe::Jagged<index_t, length_t> view() const { return {indices.span(), lengths.span(), weights.span()}; }
  Flat flat() const { return {ints_of(indices), ints_of(lengths), weights.floats(), {}}; }

  Mirror<index_t> indices;
  Mirror<length_t> lengths;
  Mirror<float> weights;
};

Flat unweighted(Ints indices, Ints lengths) { return {std::move(indices), std::move(lengths), {}, {}}; }

Flat with_capacity(Flat flat, std::size_t capacity, bool weighted) {
  flat.indices.resize(capacity, spare);
  flat.weights.resize(weighted ? capacity : 0, spare);
  flat.positions.resize(capacity, spare);
  return flat;
}

Flat blank(const Flat& input, std::size_t capacity, int64_t bags) {
  return with_capacity(unweighted({}, Ints(static_cast<std::size_t>(bags), spare)), capacity, !input.weights.empty());
}

template <class index_t, class length_t>
Result<Flat> permuted(const tbe::FeatureOrder& order, const Flat& flat, std::size_t capacity, int threads) {
  const Router router({std::max<int64_t>(order.features, count(order.sources)), count(flat.lengths)}, threads);
  int64_t bags = 0;
  require_ok(tbe::ops::permuted_bags(order, count(flat.lengths), bags));
  const MirroredJagged<index_t, length_t> input(flat);
  const MirroredJagged<index_t, length_t> output(blank(flat, capacity, bags));
  return {
      router.outcome(tbe::ops::permute_features(order, input.view(), output.view(), router.workspace, router.device)),
      output.flat()};
}

template <class index_t, class length_t>
Result<Flat> bucketized(const tbe::Layout& layout, const tbe::RowBlocks& blocks, const Flat& flat, int threads) {
  const Router router({layout.feature_count(), count(flat.lengths), count(flat.indices), blocks.ranks}, threads);
  const MirroredJagged<index_t, length_t> input(flat);
  const MirroredJagged<index_t, length_t> output(blank(flat, flat.indices.size(), count(flat.lengths) * blocks.ranks));
  const Mirror<index_t> positions(Ints(flat.positions.size(), spare));
  const tbe::Buckets<index_t, length_t> buckets{output.view(), positions.span()};
  Result<Flat> result{
      router.outcome(tbe::ops::bucketize(layout, blocks, input.view(), buckets, router.workspace, router.device)),
      output.flat()};
  result.value.positions = ints_of(positions);
  return result;
}

// Two pairings of types, which between them have both widths in both roles.
constexpr auto permuted32 = permuted<int32_t, int64_t>;
constexpr auto permuted64 = permuted<int64_t, int32_t>;
constexpr auto bucketized32 = bucketized<int32_t, int64_t>;
constexpr auto bucketized64 = bucketized<int64_t, int32_t>;

struct Expansion {
  std::vector<int> dims;
  Int32s sizes;
  Ints inverse;
  std::size_t gap = 0;  // Between the rows of the full batch.
  int threads = 1;

  std::size_t columns() const { return std::accumulate(dims.begin(), dims.end(), std::size_t{0}); }
  std::size_t samples() const { return inverse.size() / dims.size(); }
  std::size_t distinct_elements() const {
    return static_cast<std::size_t>(std::inner_product(dims.begin(), dims.end(), sizes.begin(), 0));
  }
  Router router() const {
    return Router({count(dims), std::accumulate(sizes.begin(), sizes.end(), 0), count(inverse)}, threads);
  }

  Floats spread(const Floats& dense) const {
    Floats rows(samples() * (columns() + gap), spare);
    for (std::size_t i = 0; i < dense.size(); ++i) rows[i + i / columns() * gap] = dense[i];
    return rows;
  }

  template <class T>
  tbe::MatrixView<T> matrix(const Mirror<T>& rows) const {
    return {rows.span().data(), samples(), columns(), columns() + gap};
  }

  template <class index_t, class value_t>
  Result<Floats> forward(const Floats& distinct) const {
    const Router own = router();
    const Mirror<index_t> indices(inverse);
    const Mirror<value_t> input(distinct);
    const Mirror<value_t> output(spread({}));
    return {own.outcome(tbe::ops::expand(layout_of(dims, 0), tbe::DistinctBags<index_t>{sizes, indices.span()},
                                         input.span(), matrix(output), own.workspace, own.device)),
            output.floats()};
  }

  template <class index_t, class grad_t, class out_t>
  Result<Floats> backward(const Floats& gradient) const {
    const Router own = router();
    const Mirror<index_t> indices(inverse);
    const Mirror<grad_t> input(spread(gradient));
    const Mirror<out_t> output(Floats(distinct_elements(), spare));
    return {own.outcome(tbe::ops::expand_backward(layout_of(dims, 0), tbe::DistinctBags<index_t>{sizes, indices.span()},
                                                  matrix(input), output.span(), own.workspace, own.device)),
            output.floats()};
  }

  Floats expected_forward(const Floats& distinct) const {
    Floats full(samples() * columns());
    each_expanded(dims, sizes, inverse, [&](std::size_t to, std::size_t from) { full[to] = distinct[from]; });
    return spread(full);
  }

  Floats expected_backward(const Floats& gradient) const {
    Floats sums(distinct_elements());
    each_expanded(dims, sizes, inverse, [&](std::size_t from, std::size_t to) { sums[to] += gradient[from]; });
    return sums;
  }
};

template <class T>
Floats rounded_to(Floats values) {
  for (float& value : values) value = static_cast<float>(T(value));
  return values;
}

struct RandomBatch {
  /// Odd seeds give a variable batch, and some give one long enough for several tiles of a sort.
  RandomBatch(const tbe::Layout& layout, int seed, Random& random) : weighted(seed % 4 < 2), threads(1 + seed % 3) {
    const int batch_size = seed == 4 ? 0 : (seed % 8 == 7 ? 900 : 9);
    std::size_t origin = 0;
    for (int feature = 0; feature < layout.feature_count(); ++feature) {
      const int size = seed % 2 == 0 ? batch_size : sizes.emplace_back(random.one_in(4) ? 0 : random.below(batch_size));
      const int64_t rows = layout.table(layout.table_of(feature)).rows;
      const int longest = random.one_in(5) ? 0 : random.below(14);
      for (Bag& bag : features.emplace_back(size)) {
        for (int length = random.below(longest + 1); length > 0; --length)
          bag.push_back({random.below(rows + 1) - 1, random.values(1)[0], origin++});
      }
    }
    flat = with_capacity(flatten(features, weighted), origin + static_cast<std::size_t>(seed % 3), weighted);
    weighted = !flat.weights.empty();
  }

  bool weighted;
  int threads;
  Features features;
  Int32s sizes;
  Flat flat;
};

template <class length_t, class offset_t>
void check_lengths_and_offsets() {
  Random random;
  for (const std::size_t bags : {0U, 1U, 7U, 8U, 9U, 131U, 9001U}) {
    Ints lengths(bags);
    Ints offsets{0};
    for (int64_t& length : lengths) offsets.push_back(offsets.back() + (length = random.below(9)));
    const int threads = 1 + static_cast<int>(bags % 3);
    REQUIRE(offsets_of<length_t, offset_t>(lengths, threads).get() == offsets);
    REQUIRE(lengths_of<offset_t, length_t>(offsets, threads).get() == lengths);
  }
  constexpr int64_t most = std::numeric_limits<offset_t>::max();
  constexpr int64_t longest = std::numeric_limits<length_t>::max();
  for (const std::size_t bad : {0U, 5U, 38U, 40U}) {
    const std::string bag = "bag " + std::to_string(bad);
    const int threads = 1 + static_cast<int>(bad % 3);
    Ints values(42, 2);
    values[bad] = values[41] = -1;
    offsets_of<length_t, offset_t>(values, threads).fails(bag + " has a negative length: -1");
    values.assign(42, 0);
    values[bad] = 2;
    lengths_of<offset_t, length_t>(values, threads).fails(bag + " runs from 2 to 0, but offsets must not");
    if constexpr (longest >= most) {
      values[bad] = most;
      REQUIRE(offsets_of<length_t, offset_t>(values, threads).get().back() == most);
      values[bad + 1] = 1;
      offsets_of<length_t, offset_t>(values, threads).fails("bag " + std::to_string(bad + 1) + " has length 1 and");
    }
  }
}

TEST_CASE("lengths become offsets and back, in every pairing of widths", "[routing]") {
  REQUIRE(offsets_of<int32_t, int32_t>({2, 0, 3}).get() == Ints{0, 2, 2, 5});
  REQUIRE(lengths_of<int32_t, int32_t>({4, 6, 6, 9}).get() == Ints{2, 0, 3});
  check_lengths_and_offsets<int32_t, int32_t>();
  check_lengths_and_offsets<int32_t, int64_t>();
  check_lengths_and_offsets<int64_t, int32_t>();
  check_lengths_and_offsets<int64_t, int64_t>();

  REQUIRE(offsets_of<int32_t, int64_t>({most32, most32}).get() == Ints{0, most32, 2 * most32});
  offsets_of<int64_t, int32_t>({1, int64_t{1} << 32}).fails("the offsets' type holds at most 2147483647");
  lengths_of<int64_t, int32_t>({0, 1, most32 + 2}).fails("bag 1 runs from 1 to 2147483649, but the lengths' type");
  lengths_of<int64_t, int64_t>({-3, 1}).fails("bag 0 runs from -3 to 1");
  lengths_of<int64_t, int64_t>({most64, -most64}).fails("bag 0 runs from");
}

TEST_CASE("features are permuted, repeated and dropped", "[routing]") {
  const Int32s example{1, 0, 1};
  REQUIRE(permuted32({example, 2}, unweighted({10, 11, 12, 13}, {1, 2, 0, 1}), 5, 1).get() ==
          unweighted({13, 10, 11, 12, 13}, {0, 1, 1, 2, 0, 1}));

  for (int seed = 0; seed < 16; ++seed) {
    INFO("seed " << seed);
    Random random(static_cast<std::uint64_t>(seed));
    const int features = seed == 9 ? 1100 : 1 + random.below(6);
    const RandomBatch batch(layout_of(std::vector<int>(static_cast<std::size_t>(features), 1), 1000), seed, random);
    Int32s sources(seed == 2 ? 0U : static_cast<std::size_t>(features + random.below(3)));
    Features chosen;
    for (int32_t& source : sources) chosen.push_back(tbe::Span(batch.features)[source = random.below(features)]);
    const Flat expected = flatten(chosen, batch.weighted);
    const std::size_t capacity = expected.indices.size() + random.below(2U);
    const auto permute = seed % 3 == 0 ? permuted32 : permuted64;
    REQUIRE(permute({sources, features, batch.sizes}, batch.flat, capacity, batch.threads).get() ==
            with_capacity(expected, capacity, batch.weighted));
  }
}

TEST_CASE("bad lengths and a small output are faults that name the cause", "[routing]") {
  const Int32s sources{1, 0, 1};
  const tbe::Layout layout = layout_of({1, 1}, 20);
  const auto both_fail = [&](const Ints& lengths, const std::string& message) {
    const Flat flat = unweighted({10, 11, 12, 13}, lengths);
    permuted32({sources, 2}, flat, 9, 2).fails(message);
    bucketized32(layout, {3}, flat, 2).fails(message);
  };
  both_fail({1, 3, -1, 1}, "bag 2 has a negative length: -1");
  both_fail({-9, 1, 1, 1}, "bag 0 has a negative length: -9");
  both_fail({1, 2, 0, 2}, "bag 3 has length 2 and starts at 3, but there are only 4 indices");
  both_fail({1, most64, most64, 2}, "bag 1 has length 9223372036854775807");
  const Flat good = unweighted({10, 11, 12, 13}, {1, 2, 0, 1});
  permuted64({sources, 2}, good, 4, 1).fails("the permuted features have 5 indices, but the output has room for 4");
  permuted64({sources, 2}, unweighted({}, {0, -1}), 4, 1).fails("bag 1 has a negative length");
}

TEST_CASE("bags are split by row blocks, in input order", "[routing]") {
  const Flat split = bucketized64(layout_of({1}, 10), {3}, {{9, 0, 5, 7, 2}, {3, 2}, {}, Ints(5)}, 1).get();
  REQUIRE(split == unweighted({0, 2, 1, 3, 1}, {1, 1, 1, 1, 1, 0}));
  REQUIRE(split.positions == Ints{4, 0, 2, 3, 1});
  const Ints uneven{0, 2, 7, 10};
  REQUIRE(bucketized64(layout_of({1}, 10), {3, {}, uneven}, unweighted({9, 2, 1}, {3}), 1).get() ==
          unweighted({1, 0, 2}, {1, 1, 1}));

  for (int seed = 0; seed < 16; ++seed) {
    INFO("seed " << seed);
    Random random(static_cast<std::uint64_t>(seed));
    const bool narrow = seed % 3 == 0;
    const bool even = seed % 5 < 3;
    const tbe::Layout layout({{"few", random.below(4), 1}, {"some", 61, 1}, {"most", narrow ? most32 : 0xffffffff, 1}},
                             {2, 0, 1, 2});
    const int ranks = seed == 10 ? 300 : 1 + random.below(7);
    std::vector<Ints> starts;
    Ints boundaries;
    for (const tbe::Table& table : layout.tables()) {
      Ints& own = starts.emplace_back(1, 0);
      for (int rank = 1; rank < ranks; ++rank)
        own.push_back(even ? std::min(table.rows, (table.rows + ranks - 1) / ranks * rank)
                           : random.below(table.rows + 1));
      own.push_back(table.rows);
      std::sort(own.begin(), own.end());
      if (!even) boundaries.insert(boundaries.end(), own.begin(), own.end());
    }
    RandomBatch batch(layout, seed, random);
    Flat expected = with_capacity(flatten(split_by_rows(layout, batch.features, starts), batch.weighted),
                                  batch.flat.indices.size(), batch.weighted);
    if (seed % 7 >= 5) expected.positions = batch.flat.positions = {};
    const auto bucketize = narrow ? bucketized32 : bucketized64;
    const Flat actual = bucketize(layout, {ranks, batch.sizes, boundaries}, batch.flat, batch.threads).get();
    REQUIRE(actual == expected);
    REQUIRE(actual.positions == expected.positions);
  }
}

TEST_CASE("keys go to the rank of their hash as they are, beside the rows of a plain table", "[routing]") {
  // Files depend on these.
  REQUIRE(Ints{tbe::rank_of_key(0, 1000), tbe::rank_of_key(-2, 1000), tbe::rank_of_key(INT64_MAX, 1000)} ==
          Ints{862, 410, 15});
  std::vector<tbe::Table> tables = layout_of({1, 1}, 6).tables();
  tables[0].keys = tbe::Keys{};
  Ints keys{-1, INT64_MIN, INT64_MAX};
  for (std::int64_t high = 0; high < 3000; ++high) keys.push_back(high << 48);
  Flat expected;
  for (int rank = 0; rank < 3; ++rank) {
    const std::size_t before = expected.indices.size();
    for (const std::int64_t key : keys) {
      if ((key == -1 ? 0 : tbe::rank_of_key(key, 3)) == rank) expected.indices.push_back(key);
    }
    expected.lengths.insert(expected.lengths.end(), {std::int64_t(expected.indices.size() - before), rank == 2});
    REQUIRE(std::abs(expected.lengths.end()[-2] - 1000) < 100);
  }
  expected.indices.push_back(1);
  const Ints lengths{count(keys), 1};
  keys.push_back(5);
  for (const Ints& boundaries : {Ints{}, Ints{0, 0, 0, 0, 0, 1, 4, 6}})
    REQUIRE(bucketized64(tbe::Layout(tables), {3, {}, boundaries}, unweighted(keys, lengths), 2).get() == expected);
}

TEST_CASE("the first and last row of every block reach their rank", "[routing]") {
  for (const int64_t rows : {int64_t{0xffffffff}, int64_t{0xfffffffe}, int64_t{1} << 31, int64_t{4000000007}}) {
    for (const int ranks : {1, 2, 7}) {
      const int64_t block = (rows + ranks - 1) / ranks;
      Flat input = unweighted({}, {2 * ranks});
      Flat expected = unweighted({}, Ints(static_cast<std::size_t>(ranks), 2));
      for (int64_t first = 0; first < rows; first += block) {
        const int64_t last = std::min(rows, first + block) - 1;
        input.indices.insert(input.indices.end(), {first, last});
        expected.indices.insert(expected.indices.end(), {0, last - first});
      }
      REQUIRE(bucketized64(layout_of({1}, rows), {ranks}, input, 1).get() == expected);
    }
  }
}

TEST_CASE("an id outside its table is a fault, and no shard's row", "[routing]") {
  // Three blocks of four rows would have room for ids 10 and 11.
  const tbe::Layout layout({{"large", 100, 1}, {"small", 10, 1}});
  for (const int64_t id : {int64_t{10}, int64_t{13}, int64_t{-2}, int64_t{1} << 32, most64, -most64 - 1}) {
    const Result<Flat> result = bucketized64(layout, {3}, unweighted({50, 9, id, 11}, {1, 0, 1, 2}), 3);
    result.fails("feature 1, bag 3, position 2: id " + std::to_string(id) + " is outside the table's 10 rows",
                 tbe::Code::bad_id);
    REQUIRE(result.value == unweighted({-1, -1, 16, 1}, {0, 0, 0, 2, 1, 0, 0, 0, 0, 0, 1, 0}));
  }
}

TEST_CASE("distinct bags expand to the full batch, and its gradient sums back in order", "[routing]") {
  const Expansion example{{2, 1}, {2, 1}, {1, 0, 1, 0, 0, 0}};
  REQUIRE(example.forward<int32_t, float>({1, 2, 3, 4, 5}).get() == Floats{3, 4, 5, 1, 2, 5, 3, 4, 5});
  REQUIRE(example.backward<int32_t, float, float>({1, 2, 3, 4, 5, 6, 7, 8, 9}).get() == Floats{4, 5, 8, 10, 18});

  const std::vector<int> widths{1, 3, 4, 8, 16, 19, 64, 530};
  for (int seed = 0; seed < 12; ++seed) {
    INFO("seed " << seed);
    Random random(static_cast<std::uint64_t>(seed));
    Expansion e{{}, {}, {}, seed % 2 == 0 ? 0 : random.below(9U), 1 + seed % 3};
    const int samples = seed == 3 ? 0 : (seed == 5 ? 2500 : 1 + random.below(20));
    for (int feature = 0; feature <= seed % 4; ++feature) {
      e.dims.push_back(seed == 4 ? 530 : widths[random.below(seed == 5 ? 3 : widths.size())]);
      e.sizes.push_back(random.one_in(6) ? 0 : 1 + random.below(12));
      for (int sample = 0; sample < samples; ++sample) e.inverse.push_back(random.below(e.sizes.back() + 1) - 1);
    }
    const Floats distinct = random.values(e.distinct_elements());
    const Floats gradient = random.rough_values(e.samples() * e.columns());
    require_same_bits(e.forward<int32_t, float>(distinct).get(), e.expected_forward(distinct));
    require_same_bits(e.forward<int64_t, ForeignHalf>(distinct).get(), e.expected_forward(distinct));
    require_same_bits(e.backward<int32_t, float, float>(gradient).get(), e.expected_backward(gradient));
    require_same_bits(e.backward<int64_t, tbe::Half, tbe::BFloat16>(gradient).get(),
                      rounded_to<tbe::BFloat16>(e.expected_backward(rounded_to<tbe::Half>(gradient))));
  }
}

TEST_CASE("an output that overlaps another argument is refused", "[routing]") {
  const Router router({2, 4, 4, 2});
  const Mirror<int32_t> memory(Ints(32));
  const auto at = [&](int first, int size) { return tbe::Span(memory.span().data() + first, size); };
  const auto refuses = [](const tbe::Status& status) {
    require_error(status, tbe::Code::invalid_argument, {"overlap"});
  };
  refuses(tbe::ops::lengths_to_offsets(at(1, 2), at(0, 3), router.workspace, router.device));
  refuses(tbe::ops::offsets_to_lengths(at(0, 3), at(2, 2), router.workspace, router.device));
  using Jagged = tbe::Jagged<int32_t>;
  const Jagged input{at(0, 4), at(4, 2)};
  const Int32s sources{1, 0};
  refuses(tbe::ops::permute_features({sources, 2}, input, Jagged{at(3, 4), at(8, 2)}, router.workspace, router.device));
  const tbe::Layout layout = layout_of({1, 1}, 20);
  const tbe::Buckets<int32_t> buckets{{at(8, 4), at(12, 4)}, at(15, 4)};
  refuses(tbe::ops::bucketize(layout, {2}, input, buckets, router.workspace, router.device));
  const Int32s sizes{1, 1};
  const tbe::DistinctBags<int32_t> bags{sizes, at(0, 4)};
  const Mirror<float> values(Floats(5));
  const tbe::Span distinct(values.span().data(), 2);
  const tbe::Span full(values.span().data() + 1, 4);
  refuses(tbe::ops::expand(layout, bags, distinct, full, router.workspace, router.device));
  refuses(tbe::ops::expand_backward(layout, bags, full, distinct, router.workspace, router.device));
}

TEST_CASE("a bad inverse index is a fault, and stands for no bag", "[routing]") {
  for (const int64_t bad : {1, -2}) {
    const Expansion e{{2, 1}, {2, 1}, {1, 0, 1, 0, bad, 7}};
    const Floats distinct{1, 2, 3, 4, 5};
    const Floats gradient{1, 2, 3, 4, 5, 6, 7, 8, 9};
    const std::string message =
        "feature 1, sample 1, position 4: " + std::to_string(bad) + " is outside the 1 distinct bags";
    const Result<Floats> full = e.forward<int32_t, float>(distinct);
    full.fails(message, tbe::Code::bad_id);
    REQUIRE(full.value == e.expected_forward(distinct));
    const Result<Floats> sums = e.backward<int32_t, float, float>(gradient);
    sums.fails(message, tbe::Code::bad_id);
    REQUIRE(sums.value == e.expected_backward(gradient));
  }
}

#ifdef __CUDACC__
TEST_CASE("the record is required, and keeps the fault of the earliest call", "[routing]") {
  const Router router({0, 2});
  const Mirror<int32_t> lengths(Ints{1, -4});
  const Mirror<int32_t> offsets(3);
  require_error(tbe::ops::lengths_to_offsets(lengths.span(), offsets.span(), {router.workspace.scratch}, router.device),
                tbe::Code::invalid_argument, {"needs a record"});
  require_ok(tbe::ops::lengths_to_offsets(lengths.span(), offsets.span(), router.workspace, router.device));
  require_ok(tbe::ops::offsets_to_lengths(offsets.span(), lengths.span(), router.workspace, router.device));
  require_error(router.outcome({}), tbe::Code::invalid_argument, {"bag 1 has a negative length: -4"});
}
#endif

}  // namespace
}  // namespace test::routing
