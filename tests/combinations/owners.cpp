// The Trainer of each type of owner. This file is compiled once for each backend.
#include <array>
#include <future>
#include <tbe/io/open.hpp>
#include <tbe/publish.hpp>

#include "../backend/loader.hpp"
#include "../backend/row_lists.hpp"
#include "../backend/settings.hpp"
#include "trainer.hpp"

namespace test::combinations {
namespace {

using Poolings = tbe::PerFeature<tbe::Sum, tbe::Mean, tbe::Max, tbe::Sequence>;

/// Few forms of each kernel, and tasks so small that even these batches are shared among threads.
template <class Tuning>
struct Lean : Tuning {
  static constexpr int task_bytes = 1024;
  static constexpr bool only_named_widths = true;
  using isas = tbe::Isas<tbe::Isa::portable>;
};
using LeanDevice = std::conditional_t<Device::on_host, TunedDevice<Lean>, Device>;

template <class... Types>
tbe::PerTable<Types...> list_for(const Design& design, const std::array<std::string, sizeof...(Types)>& names) {
  std::vector<typename tbe::PerTable<Types...>::Entry> entries;
  for (const TableDesign& table : design.tables) {
    std::size_t type = 0;
    const auto add_if_named = [&](auto optimizer) {
      if (names.at(type++) == table.training.optimizer)
        entries.emplace_back(configured(optimizer, table.training.settings));
    };
    (add_if_named(Types{}), ...);
  }
  return entries;
}

template <class index_t>
RowList<index_t> list_of(const std::vector<Name>& names) {
  Ints tables;
  Ints rows;
  for (const auto& [table, row] : names) {
    tables.push_back(table);
    rows.push_back(row);
  }
  return {tables, rows};
}

template <class Bags>
void set_poolings(Bags& bags, const Design& design) {
  for (int feature = 0; feature < bags.layout().feature_count(); ++feature) {
    const Pooled& pooled = design.features[static_cast<std::size_t>(feature)].pooling;
    if (pooled.name == "mean") bags.set_pooling(feature, tbe::Mean{});
    if (pooled.name == "max") bags.set_pooling(feature, tbe::Max{pooled.ignore_weights});
    if (pooled.name == "sequence") bags.set_pooling(feature, tbe::Sequence{pooled.max_length});
  }
}

template <class On>
struct TypedServer final : Server {
  TypedServer(const tbe::Layout& layout, const On& device)
      : bags(layout, std::vector(layout.tables().size(), tbe::RowFormat::fp32), device) {}

  void save(const std::string& path) override { tbe::save(bags, path); }
  void load(const std::string& path) override { tbe::load(bags, path); }
  void open(const std::string& path) override {
    if constexpr (On::on_host) {
      bags = tbe::open<decltype(bags)>(path, {}, bags.device());
    } else {
      load(path);
    }
  }
  std::uint64_t version() override { return bags.version(); }
  Ints keys(int table) override { return bags.keys(table); }

  void apply_delta(const std::string& path, std::int64_t slice) override {
    tbe::PreparedDelta delta;
    tbe::prepare_delta(bags, path, delta);
    while (!delta.done()) tbe::commit_delta(bags, delta, slice);
    bags.synchronize();
  }

  Floats gather_rows(const std::vector<Name>& rows) override {
    std::size_t floats = 0;
    for (const Name& name : rows) floats += static_cast<std::size_t>(bags.layout().table(name.first).dim);
    return gathered<float>(bags, list_of<std::int64_t>(rows).ids(), floats);
  }

  tbe::QuantizedBags<std::int64_t, Poolings, On> bags;
};

template <class index_t, class emb_t, class Optimizer, class Pooling, class On>
class TypedTrainer final : public Trainer {
  using Batch = MirroredBatch<index_t>;
  using Values = Mirror<float>;

 public:
  TypedTrainer(const Design& design, const Optimizer& optimizer)
      : bags_(design.layout(), optimizer, {tbe::Bounds::fail, design.seed, {}, /*track_changes=*/true},
              make_device<On>(Spec{}.with(&Spec::threads, design.threads).with(&Spec::own_threads, true))) {
    if constexpr (std::is_same_v<Pooling, Poolings>) set_poolings(bags_, design);
    for (std::size_t odd = 1; odd < gradient_buffers; odd += 2) gradients_[odd] = tbe::GradientBuffer(tbe::Compact{});
  }

  tbe::Status forward(const Source& source, Floats& output) override {
    return filling(output, [&](tbe::Span<float> values) {
      return taking(source, [&](const auto& batch) { return bags_.try_forward(batch, values); });
    });
  }

  tbe::Status forward_and_plan(const Source& source, Floats& output) override {
    return filling(output, [&](tbe::Span<float> values) {
      return finish(bags_.try_forward(Batch(source.input).batch, values, plan_of(source)));
    });
  }

  tbe::Status plan(const Source& source) override {
    return finish(bags_.try_plan(Batch(source.input).batch, plan_of(source)));
  }

  tbe::Status prefetch(const Source& source) override {
    return finish(bags_.try_prefetch(Batch(source.input).batch, plan_of(source)));
  }

  void start_prefetch(const Source& source, bool waits) override {
    loading_.emplace(source.input);
    loaded_ = std::async(std::launch::async, [this, waits, &plan = plan_of(source)] {
      const tbe::Status queued = bags_.try_prefetch(loading_->batch, plan, loader_.device());
      return queued.ok() && waits ? loader_.wait() : queued;
    });
  }

  tbe::Status finish_prefetch() override {
    const tbe::Status queued = loaded_.get();
    return finish(queued.ok() ? loader_.wait() : queued);
  }

  void clear_plan(std::size_t plan) override { plans_.at(plan).clear(); }
  void destroy_plan(std::size_t plan) override { plans_.at(plan) = {}; }

  tbe::Status weight_gradient(const Source& source, const Floats& gradient, Floats& output) override {
    const Values incoming(gradient);
    return filling(output, [&](tbe::Span<float> values) {
      return taking(source,
                    [&](const auto& batch) { return bags_.try_weight_gradient(batch, incoming.span(), values); });
    });
  }

  tbe::Status backward(const Source& source, const Floats& gradient) override {
    const Values incoming(gradient);
    return taking(source, [&](const auto& batch) { return bags_.try_backward(batch, incoming.span()); });
  }

  tbe::Status skip_if_not_finite(const Floats& gradient) override {
    return finish(bags_.try_skip_if_not_finite(Values(gradient).span()));
  }

  tbe::Status sparse_backward(const Source& source, const Floats& gradient, std::size_t result) override {
    const Values incoming(gradient);
    return taking(source, [&](const auto& batch) {
      return bags_.try_sparse_backward(batch, incoming.span(), gradients_.at(result));
    });
  }

  tbe::Status merge(const std::vector<std::size_t>& gradients, std::size_t result) override {
    return listing(gradients, [&](tbe::GradientList list) { return bags_.try_merge(list, gradients_.at(result)); });
  }

  tbe::Status clip(std::size_t gradient, float other_squares, Floats& factor) override {
    const Values others(Floats{other_squares});
    return filling(factor, [&](tbe::Span<float> value) {
      return finish(bags_.try_clip_by_norm(gradients_.at(gradient), {1, others.span().data(), value.data()}));
    });
  }

  tbe::Status apply(const std::vector<std::size_t>& gradients) override {
    return listing(gradients, [&](tbe::GradientList list) { return bags_.try_apply(list); });
  }

  tbe::Status apply_own(const RowValues& gradient) override {
    Ints tables;
    Ints rows;
    Ints starts{0};
    for (const auto& [table, row] : gradient.names) {
      tables.push_back(table);
      rows.push_back(row);
      starts.push_back(starts.back() + bags_.layout().table(table).dim);
    }
    starts.pop_back();
    const Mirror<std::int32_t> own_tables(tables);
    const Mirror<std::int64_t> own_rows(rows);
    const Mirror<std::int64_t> own_starts(starts);
    const Mirror<std::int32_t> count(std::vector{rows.size()});
    const Values values(gradient.values);
    const tbe::MatrixView<float> one_row{values.span().data(), 1, values.span().size()};
    return finish(bags_.try_apply(
        tbe::SparseGradient{own_tables.span(), own_rows.span(), one_row, count.span().data(), own_starts.span()}));
  }

  tbe::Status gather_rows(const std::vector<Name>& rows, Floats& output) override {
    return filling(output, [&](tbe::Span<float> values) {
      return finish(bags_.try_gather_rows(list_of<index_t>(rows).ids(), values));
    });
  }

  tbe::Status update_rows(const RowValues& rows, bool reset_state) override {
    return update(bags_, list_of<index_t>(rows.names).ids(), rows.values, {reset_state});
  }

  tbe::Status erase(const std::vector<Name>& keys) override {
    return finish(bags_.try_erase(list_of<index_t>(keys).ids()));
  }

  tbe::Status grow(int table, std::int64_t rows) override { return finish(bags_.try_grow(table, rows)); }

  tbe::Status warm(const std::vector<Name>& rows) override {
    return finish(bags_.try_warm(list_of<index_t>(rows).ids()));
  }

  tbe::Status reserve(int samples) override {
    return finish(bags_.try_reserve({samples * bags_.layout().feature_count() * Design::longest_bag, samples, 2}));
  }

  tbe::Status change(const Control& control) override {
    if (control.lr) bags_.set_learning_rate(*control.lr);
    if (control.gradient_scale) bags_.set_gradient_scale(*control.gradient_scale);
    if (control.max_gradient) bags_.set_max_gradient(*control.max_gradient);
    if (control.frozen) bags_.set_frozen(control.table, *control.frozen);
    return bags_.try_synchronize();
  }

  std::unique_ptr<Server> make_server(const Design& design) override {
    Design roomy = design;
    for (TableDesign& table : roomy.tables) table.shape.rows = static_cast<std::int64_t>(table.ids.size());
    auto server = std::make_unique<TypedServer<On>>(roomy.layout(), bags_.device());
    set_poolings(server->bags, design);
    return server;
  }

  void publish(Server& server) override { tbe::publish(bags_, static_cast<TypedServer<On>&>(server).bags); }

  std::uint64_t save_delta(const std::string& path) override {
    tbe::save_delta(bags_, path, {std::vector(bags_.layout().tables().size(), tbe::RowFormat::fp32)});
    return bags_.version();
  }

  void save(const std::string& path) override { tbe::save(bags_, path); }
  std::function<void()> save_with_tensor(const std::string& path, bool in_background) override {
    const Floats dense{1, 2};
    const tbe::SaveOptions options{{}, {{"dense", dense}}, {}, SIZE_MAX};
    if (!in_background) tbe::save(bags_, path, options);
    const auto saving = std::make_shared<tbe::PendingSave>();
    if (in_background) *saving = tbe::begin_save(bags_, path, options);
    return [saving] { saving->wait(); };
  }
  void load(const std::string& path) override { tbe::load(bags_, path); }

  Contents contents() override {
    Contents all{{}, bags_.step_record()};
    for (int table = 0; table < bags_.layout().table_count(); ++table) all.tables.push_back(contents_of(table));
    return all;
  }

 private:
  tbe::PlanBuffer& plan_of(const Source& source) { return plans_.at(source.plan.value()); }

  /// Runs before the temporaries of its argument are freed.
  tbe::Status finish(const tbe::Status& queued) { return finished(bags_, queued); }

  /// Gives `call` the source's plan if it has one, and otherwise its batch.
  template <class Call>
  tbe::Status taking(const Source& source, const Call& call) {
    return source.plan ? finish(call(plan_of(source))) : finish(call(Batch(source.input).batch));
  }

  /// Gives `call` a copy of `output` on the device, and copies that back.
  template <class Call>
  static tbe::Status filling(Floats& output, const Call& call) {
    const Values values(output);
    const tbe::Status status = call(values.span());
    output = values.floats();
    return status;
  }

  /// One or two are given as buffers, which may keep their gradients unwritten, and more as arrays.
  template <class Call>
  tbe::Status listing(const std::vector<std::size_t>& gradients, const Call& call) {
    if (gradients.size() == 1) return finish(call(gradients_.at(gradients[0])));
    if (gradients.size() == 2) return finish(call({gradients_.at(gradients[0]), gradients_.at(gradients[1])}));
    std::vector<tbe::SparseGradient> views;
    views.reserve(gradients.size());
    for (const std::size_t gradient : gradients) views.push_back(gradients_.at(gradient));
    return finish(call(views));
  }

  TableContents contents_of(int table) {
    const tbe::Table& shape = bags_.layout().table(table);
    const auto rows = static_cast<std::size_t>(shape.rows);
    // `memory` refuses a cached table, and `with_memory` would mark every row as changed.
    bags_.flush();
    const auto memory = tbe::detail::memory_of<emb_t>(tbe::detail::Access::model(bags_).store()[table]);
    const Floats weights = floats_of(memory.weights);
    std::vector<Floats> state;
    for (const tbe::Span<float> slot : memory.state) state.push_back(to_host<float>(slot));
    const Ints keys = shape.keys ? bags_.keys(table) : Ints{};

    TableContents contents{{}, shape.keys ? bags_.key_counts(table) : tbe::KeyCounts{}};
    for (std::size_t row = 0; row < rows; ++row) {
      const std::int64_t id = shape.keys ? keys[row] : static_cast<std::int64_t>(row);
      if (id == tbe::no_row) continue;
      const auto append = [&](Floats& to, const Floats& from) {
        const std::size_t width = from.size() / rows;
        to.insert(to.end(), from.data() + row * width, from.data() + (row + 1) * width);
      };
      // A key with two rows thus has the wrong width.
      StoredRow& stored = contents.rows[id];
      append(stored.weights, weights);
      for (const Floats& slot : state) append(stored.state, slot);
    }
    return contents;
  }

  Loader<On> loader_;
  tbe::EmbeddingBags<index_t, emb_t, Optimizer, Pooling, On> bags_;
  std::array<tbe::PlanBuffer, plan_buffers> plans_;
  std::array<tbe::GradientBuffer, gradient_buffers> gradients_;
  std::optional<Batch> loading_;
  std::future<tbe::Status> loaded_;  // Last, so that its thread ends before anything that it uses.
};

template <class index_t, class emb_t, class Pooling, class On, class Optimizer>
std::unique_ptr<Trainer> typed(const Design& design, const Optimizer& optimizer) {
  return std::make_unique<TypedTrainer<index_t, emb_t, Optimizer, Pooling, On>>(design, optimizer);
}

}  // namespace

std::unique_ptr<Trainer> make_trainer(const Design& design) {
  if (design.owner == Owner::int64_fp32) {
    return typed<std::int64_t, float, Poolings, LeanDevice>(
        design, list_for<tbe::RowwiseAdagrad, tbe::Adam, tbe::CounterAdagrad>(
                    design, {"rowwise_adagrad", "adam", "counter_adagrad"}));
  }
  if (design.owner == Owner::uint64_fp16) {
    return typed<std::uint64_t, tbe::Half, Poolings, LeanDevice>(
        design, list_for<tbe::Sgd, tbe::GlobalDecayAdagrad>(design, {"sgd", "global_decay_adagrad"}));
  }
  return typed<std::int32_t, float, tbe::Sum, Device>(
      design, configured(tbe::RowwiseAdagrad{}, design.table(0).training.settings));
}

Effort effort_of_device() {
  if (Device::on_host) return TBE_FULL_TESTS ? Effort{200, 4} : Effort{21, 2};
  return TBE_FULL_TESTS ? Effort{60, 2} : Effort{20, 1};
}

}  // namespace test::combinations
