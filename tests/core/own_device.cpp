// A framework's own device, from public names alone: scalar loops over the calls.
#include <cstdlib>
#include <cstring>
#include <map>
#include <tbe/tbe.hpp>
#include <utility>

#include "../support/trial.hpp"

namespace test {
namespace {

namespace calls = tbe::calls;

/// A row as an optimizer sees it.
struct PlainRow {
  float* values;
  int dim;

  template <class Function, class... Others>
  static void for_each(Function function, PlainRow& row, Others&... others) {
    for (int i = 0; i < row.dim; ++i) function(row.values[i], others.values[i]...);
  }
  template <class Function, class... Others>
  static float sum(Function function, PlainRow& row, Others&... others) {
    float total = 0;
    for (int i = 0; i < row.dim; ++i) total += function(row.values[i], others.values[i]...);
    return total;
  }
};

class PlainDevice {
 public:
  static constexpr bool on_host = true;
  static constexpr bool has_data = true;
  using FaultPoller = tbe::NoFaultPoller;

  static tbe::Allocator allocator() {
    return {[](void* /*context*/, std::size_t bytes, tbe::Placement /*placement*/) { return std::malloc(bytes); },
            [](void* /*context*/, void* memory, std::size_t /*bytes*/) { std::free(memory); }};
  }
  static tbe::Status copy(void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
    return {};
  }
  static tbe::Status upload(void* to, const void* from, std::size_t bytes) { return copy(to, from, bytes); }
  static tbe::Status fill(tbe::Span<float> values, float value) {
    for (float& element : values) element = value;
    return {};
  }

  static std::size_t plan_bytes(const tbe::Layout& /*layout*/, const tbe::Capacity& capacity) {
    return static_cast<std::size_t>(capacity.indices + 1) * sizeof(Term);
  }
  static std::size_t scratch_bytes(const tbe::Layout& /*layout*/, const tbe::Capacity& /*capacity*/) { return 0; }

  template <class Pooling>
  static tbe::Status run(const tbe::Layout& layout, const calls::Forward<int, float, float, Pooling>& call) {
    for (int bag = 0; bag < calls::bag_count(call); ++bag)
      std::fill_n(calls::output(call, bag), layout.dim_of(calls::bag(call, bag).feature), 0.0F);
    return each_term<Pooling>(layout, call, [&](const Term& term) {
      for (int i = 0; i < layout.table(term.table).dim; ++i)
        calls::output(call, term.bag)[i] += term.factor * calls::row(call, term.table, term.row)[i];
    });
  }

  /// The plan is the list of terms, ended by one of no table.
  template <class Pooling>
  static tbe::Status run(const tbe::Layout& layout, const calls::Plan<int, Pooling>& call) {
    auto* next = reinterpret_cast<Term*>(calls::storage(call).data());
    const tbe::Status status = each_term<Pooling>(layout, call, [&](const Term& term) { *next++ = term; });
    next->table = -1;
    return status;
  }

  static tbe::Status run(const tbe::Layout& layout, const calls::Backward<float, float, tbe::RowwiseAdagrad>& call) {
    std::map<std::pair<int, int>, Floats> sums;
    for (const auto* term = reinterpret_cast<Term*>(calls::storage(call).data()); term->table >= 0; ++term) {
      Floats& sum = sums[{term->table, term->row}];
      sum.resize(static_cast<std::size_t>(layout.table(term->table).dim));
      for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += term->factor * calls::gradient(call, term->bag)[i];
    }
    tbe::StepRecord& record = *calls::step_record(call);
    ++record.step;
    for (auto& [key, sum] : sums) {
      const auto [table, row] = key;
      const int dim = layout.table(table).dim;
      PlainRow weights{calls::row(call, table, row), dim};
      PlainRow gradient{sum.data(), dim};
      calls::optimizer(call)(tbe::Step{record.step, record.lr, dim}, weights, gradient,
                             calls::state(call, table, 0)[row]);
    }
    return {};
  }

  template <class... Arguments>
  static tbe::Status run(const Arguments&... /*arguments*/) {
    return {tbe::Code::device_error, "this device lacks that operation"};
  }

 private:
  struct Term {
    int table;
    int row;
    int bag;
    float factor;
  };

  template <class Pooling, class Call, class Visit>
  static tbe::Status each_term(const tbe::Layout& layout, const Call& call, Visit visit) {
    for (int number = 0; number < calls::bag_count(call); ++number) {
      const calls::Bag bag = calls::bag(call, number);
      const std::int64_t rows = layout.table(bag.table).rows;
      for (std::int64_t position = bag.begin; position < bag.end; ++position) {
        const int id = calls::ids(call)[position];
        if (id == tbe::no_row) continue;
        if (id < 0 || id >= rows)
          return tbe::Status(tbe::Fault{tbe::Code::bad_id, bag.feature, number, position, id, rows, 0});
        const float weight = calls::weights(call) == nullptr ? 1 : calls::weights(call)[position];
        visit(Term{bag.table, id, number, weight * Pooling::scale(static_cast<int>(bag.end - bag.begin))});
      }
    }
    return {};
  }
};

TEST_CASE("a device from public names trains on fixed and variable batches") {
  const tbe::Layout layout = layout_of({3, 8}, 9, {1, 0, 1});
  tbe::RowwiseAdagrad adagrad;
  adagrad.lr = Settings{}.lr;
  tbe::EmbeddingBags<int, float, tbe::RowwiseAdagrad, tbe::Mean, PlainDevice> bags(layout, adagrad);
  Reference reference(layout, trained_by("rowwise_adagrad").with(&Spec::pooling, "mean"));
  Random random;
  for (const int ranks : {0, 3, 0, 1}) {
    const Input input = random.batch(layout, {5, 6, ranks != 1, ranks, true});
    std::vector<int> ids(input.indices.begin(), input.indices.end());
    tbe::Batch<int> batch{ids, input.offsets, input.weights};
    if (ranks != 0) batch.batch_sizes = tbe::BatchSizes{input.sizes, ranks};
    Floats values = random.values(bags.output_shape(batch).size());
    bags.backward(batch, values);
    reference.backward(input, values);
    bags.forward(batch, values);
    require_close(values, reference.forward(input));

    ids[0] = 9;
    require_error(bags.try_backward(batch, values), tbe::Code::bad_id, {"id 9"});
    values.pop_back();
    require_error(bags.try_forward(batch, values), tbe::Code::invalid_argument, {"the batch needs"});
  }
  REQUIRE(bags.step_record().step == 4);
  require_error(bags.try_initialize({0, 1}), tbe::Code::device_error, {"lacks that operation"});
}

}  // namespace
}  // namespace test
