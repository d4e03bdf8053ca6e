// The operators' schemas, and their CPU and CUDA kernels. The Meta kernels and autograd are in operators.py.
#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <map>
#include <string>
#include <vector>

#include "arguments.hpp"

#ifdef TBE_TORCH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

namespace tbe_torch {
namespace {

using Results = torch::jit::Stack;

at::Tensor empty(const Arguments& arguments, at::IntArrayRef sizes, at::ScalarType type) {
  return at::empty(sizes, at::TensorOptions(arguments.device()).dtype(type));
}

/// PyTorch's allocator hands freed memory only to later work on the same stream, so it may be freed before that runs.
Allocate allocator(Arguments& arguments) {
  return [&arguments](std::size_t bytes) {
    return view_of(arguments.keep(empty(arguments, {static_cast<std::int64_t>(bytes)}, at::kByte))).span<std::byte>();
  };
}

void parallel_for(int count, tbe::Task task) {
  at::parallel_for(0, count, 1, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) task(index);
  });
}

OnCpu on_cpu(Arguments& arguments) { return {allocator(arguments), at::get_num_threads(), parallel_for}; }

#ifdef TBE_TORCH_CUDA
OnCuda on_cuda(Arguments& arguments) { return {allocator(arguments), c10::cuda::getCurrentCUDAStream().stream()}; }
#endif

Tables tables_of(const Arguments& arguments) {
  Tables tables;
  const std::vector<at::Tensor> list = arguments["tables"].toTensorVector();
  TORCH_CHECK(!list.empty(), "there must be at least one table");
  for (const at::Tensor& table : list) {
    TORCH_CHECK(table.dim() == 2 && has_contiguous_rows(table), "table ", tables.weights.size(),
                " must be a matrix with contiguous rows, but has shape ", table.sizes(), " and strides ",
                table.strides());
    tables.weights.push_back(Arguments::typed(view_of(table), list[0].scalar_type(), "every table"));
  }
  return tables;
}

Tables tables_with_features(const Arguments& arguments) {
  Tables tables = tables_of(arguments);
  tables.features = arguments.ints("features");
  return tables;
}

Tables with_state(Tables tables, const Arguments& arguments) {
  for (const at::Tensor& slot : arguments["state"].toTensorVector()) {
    TORCH_CHECK(slot.is_contiguous(), "optimizer state must be contiguous");
    tables.state.push_back(Arguments::typed(view_of(slot), at::kFloat, "optimizer state"));
  }
  return tables;
}

tbe::Bounds bounds_of(const std::string& name) {
  if (name == "skip") return tbe::Bounds::skip;
  if (name == "trust") return tbe::Bounds::trust;
  TORCH_CHECK(name == "fail", "bounds must be fail, skip or trust, not ", name);
  return tbe::Bounds::fail;
}

Batch batch_of(Arguments& arguments) {
  Batch batch;
  batch.indices = arguments.flat("indices");
  const Array offsets = arguments.flat("offsets");
  for (const auto& [name, type] : {std::pair("indices", batch.indices.type), std::pair("offsets", offsets.type)})
    TORCH_CHECK(type == "int32" || type == "int64", name, " must be int32 or int64, not ", type);
  batch.offsets =
      offsets.type == "int32" ? tbe::Offsets(offsets.span<std::int32_t>()) : tbe::Offsets(offsets.span<std::int64_t>());
  if (!arguments["weights"].isNone()) {
    batch.weights = Arguments::typed(arguments.flat("weights"), at::kFloat, "weights").span<float>();
    // The library would take an empty list for no weights.
    TORCH_CHECK(batch.weights.size() == batch.indices.shape.size(), "there are ", batch.weights.size(),
                " per-sample weights, but ", batch.indices.shape.size(), " indices");
  }
  if (!arguments["batch_sizes"].isNone()) batch.sizes = arguments.ints("batch_sizes");
  batch.ranks = Arguments::narrow(arguments["ranks"], "ranks");
  batch.pooling = arguments["pooling"].toStringRef();
  batch.bounds = bounds_of(arguments["bounds"].toStringRef());
  return batch;
}

Array gradient_of(Arguments& arguments) {
  return Arguments::typed(arguments.matrix(arguments["gradient"].toTensor(), "gradient"), at::kFloat, "gradient");
}

Training training_of(const Arguments& arguments) {
  Optimizer optimizer{arguments["optimizer"].toStringRef(), {}};
  const auto names = arguments["setting_names"].toListRef();
  const auto values = arguments["setting_values"].toListRef();
  TORCH_CHECK(names.size() == values.size(), "there are ", names.size(), " setting names, but ", values.size(),
              " values");
  for (std::size_t i = 0; i < names.size(); ++i) optimizer.settings[names[i].toStringRef()] = values[i].toDouble();
  return {optimizer, arguments.scalar<std::int64_t>("step", at::kLong),
          arguments.scalar<std::int64_t>("seed", at::kLong), arguments.scalar<float>("lr", at::kFloat)};
}

/// Cuts a list into consecutive runs, since a schema has no lists of lists.
tbe::PooledPermutation::Lists runs_of(const Arguments& arguments, const char* name, const char* lengths) {
  const std::vector<int> values = arguments.ints(name);
  tbe::PooledPermutation::Lists runs;
  auto next = values.begin();
  for (const int length : arguments.ints(lengths)) {
    TORCH_CHECK(length >= 0 && length <= values.end() - next, lengths, " must add up to the length of ", name);
    runs.emplace_back(next, next + length);
    next += length;
  }
  TORCH_CHECK(next == values.end(), lengths, " must add up to the length of ", name);
  return runs;
}

template <class On>
Results forward(Arguments& arguments, const On& on) {
  const Batch batch = batch_of(arguments);
  at::Tensor output;
  Lookups<On>{on}.forward(tables_with_features(arguments), batch, [&](tbe::Shape shape) {
    output = batch.sizes ? empty(arguments, {shape.cols}, at::kFloat)
                         : empty(arguments, {shape.rows, shape.cols}, at::kFloat);
    return output.data_ptr<float>();
  });
  return {output};
}

template <class On>
Results weight_gradient(Arguments& arguments, const On& on) {
  const Batch batch = batch_of(arguments);
  const at::Tensor result = empty(arguments, {batch.indices.shape.cols}, at::kFloat);
  Lookups<On>{on}.weight_gradient(tables_with_features(arguments), batch, gradient_of(arguments),
                                  view_of(result).span<float>());
  return {result};
}

template <class On>
Results backward(Arguments& arguments, const On& on) {
  Updates<On>{on}.backward(with_state(tables_with_features(arguments), arguments), batch_of(arguments),
                           gradient_of(arguments), training_of(arguments));
  return {};
}

template <class On>
Results update_rows(Arguments& arguments, const On& on) {
  NewRows rows{Arguments::typed(arguments.flat("table_numbers"), at::kInt, "table_numbers").span<std::int32_t>(),
               arguments.flat("rows"),
               Arguments::typed(arguments.flat("values"), at::kFloat, "values").span<float>(),
               {}};
  for (const double value : arguments["initial_state"].toDoubleVector())
    rows.initial_state.push_back(static_cast<float>(value));
  Updates<On>{on}.update_rows(with_state(tables_of(arguments), arguments), rows);
  return {};
}

template <class On, bool is_backward>
Results permute_pooled(Arguments& arguments, const On& on) {
  const auto permutation = tbe::PooledPermutation::regroup(runs_of(arguments, "widths", "input_blocks"),
                                                           runs_of(arguments, "order", "output_blocks"));
  TORCH_CHECK(permutation.status().ok(), "tbe: ", permutation.status().message());
  const char* name = is_backward ? "gradients" : "inputs";
  const std::vector<at::Tensor> sources = arguments[name].toTensorVector();
  TORCH_CHECK(!sources.empty(), "there are no ", name);
  const at::ScalarType type = sources[0].scalar_type();

  Permute call{permutation, is_backward, {}, {}};
  for (const at::Tensor& source : sources) {
    TORCH_CHECK(source.dim() == 2, name, " must be matrices, but one has shape ", source.sizes());
    call.sources.push_back(Arguments::typed(arguments.matrix(source, name), type, name));
  }
  std::vector<at::Tensor> targets;
  for (const std::int64_t width : is_backward ? permutation.input_widths() : permutation.output_widths())
    call.targets.push_back(view_of(targets.emplace_back(empty(arguments, {sources[0].size(0), width}, type))));
  Lookups<On>{on}.permute(call);
  return {targets};
}

/// Kernels are boxed, so that they can read arguments by name instead of each listing them all.
template <auto place, auto kernel>
void boxed(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  Arguments arguments(op, *stack);
  const c10::DeviceGuard guard(arguments.device());
  for (c10::IValue& result : kernel(arguments, place(arguments))) stack->push_back(std::move(result));
}

template <class On, On (*place)(Arguments&)>
void register_kernels(torch::Library& library) {
  using torch::CppFunction;
  library.impl("forward", CppFunction::makeFromBoxedFunction<boxed<place, forward<On>>>());
  library.impl("weight_gradient", CppFunction::makeFromBoxedFunction<boxed<place, weight_gradient<On>>>());
  library.impl("backward", CppFunction::makeFromBoxedFunction<boxed<place, backward<On>>>());
  library.impl("update_rows", CppFunction::makeFromBoxedFunction<boxed<place, update_rows<On>>>());
  library.impl("permute_pooled", CppFunction::makeFromBoxedFunction<boxed<place, permute_pooled<On, false>>>());
  library.impl("permute_pooled_backward", CppFunction::makeFromBoxedFunction<boxed<place, permute_pooled<On, true>>>());
}

}  // namespace

TORCH_LIBRARY(tbe, library) {
  library.set_python_module("tbe_torch.operators");
  const auto define = [&](const std::string& schema) { library.def(schema.c_str(), {at::Tag::pt2_compliant_tag}); };
  const std::string batch =
      "int[] features, Tensor indices, Tensor offsets, Tensor? weights, SymInt[]? batch_sizes, int ranks, "
      "str pooling, str bounds";
  const std::string optimizer = "str optimizer, str[] setting_names, float[] setting_values";
  const std::string permutation = "SymInt[] widths, int[] input_blocks, int[] order, int[] output_blocks";

  // The kernels of `forward` read nothing from `anchor` on. Autograd passes the rest to `backward` if `anchor` needs a
  // gradient.
  define("forward(Tensor[] tables, " + batch +
         ", Tensor? anchor, Tensor[] state, Tensor? step, Tensor? seed, Tensor? lr, " + optimizer + ") -> Tensor");
  define("weight_gradient(Tensor gradient, Tensor[] tables, " + batch + ") -> Tensor");
  define("backward(Tensor gradient, Tensor(a!)[] tables, " + batch +
         ", Tensor(b!)[] state, Tensor(c!) step, Tensor seed, Tensor lr, " + optimizer + ") -> ()");
  define(
      "update_rows(Tensor(a!)[] tables, Tensor table_numbers, Tensor rows, Tensor values, Tensor(b!)[] state, "
      "float[] initial_state) -> ()");
  define("permute_pooled(Tensor[] inputs, " + permutation + ") -> Tensor[]");
  define("permute_pooled_backward(Tensor[] gradients, " + permutation + ") -> Tensor[]");
}

TORCH_LIBRARY_IMPL(tbe, CPU, library) { register_kernels<OnCpu, on_cpu>(library); }

#ifdef TBE_TORCH_CUDA
TORCH_LIBRARY_IMPL(tbe, CUDA, library) { register_kernels<OnCuda, on_cuda>(library); }
#endif

}  // namespace tbe_torch
