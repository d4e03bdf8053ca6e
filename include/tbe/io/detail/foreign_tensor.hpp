// A matrix of floats in anyone's safetensors file, made to look like a table in one of ours.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "../../core/config.hpp"
#include "table_loader.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

TBE_DETAIL_COLD inline FileStatus no_tensor(const TensorReader& file, const std::string& name) {
  constexpr std::size_t most = 8;
  std::string names;
  std::size_t listed = 0;
  for (auto other = file.tensors().begin(); other != file.tensors().end() && listed < most; ++other, ++listed)
    names += text(listed == 0 ? "" : ", ", quote(other->first));
  if (file.tensors().size() > most) names += text(" and ", file.tensors().size() - most, " more");
  return bad_file(file.path(), "it has no tensor ", quote(name), "; it has ", names.empty() ? "none" : names);
}

class ForeignTensor {
 public:
  TBE_DETAIL_COLD FileStatus open(const std::string& path, const std::string& name, Checksums checksums) {
    TBE_DETAIL_TRY(file_.TensorReader::open(path, {checksums}));
    const Tensor* tensor = file_.find(name);
    if (tensor == nullptr) return no_tensor(file_, name);
    const auto format = std::find(float_dtypes.begin(), float_dtypes.end(), tensor->dtype) - float_dtypes.begin();
    if (format == size_of(float_dtypes) || tensor->shape.size() != 2)
      return bad_file(path, "tensor ", quote(name), " is ", tensor->form(), ", not a matrix of F32, F16 or BF16");
    shape_ = {tensor->shape[0], tensor->shape[1]};
    table_.prefix = name;
    table_.weights_suffix = "";
    table_.format = static_cast<RowFormat>(format);
    table_.rows = table_.stored_rows = shape_.rows;
    table_.dim = saturate<int>(shape_.cols);
    return {};
  }

  Shape shape() const { return shape_; }

  TBE_DETAIL_COLD FileStatus load(const OwnerView& owner, int place) const {
    const LiveTable& table = Span(owner.tables)[place];
    if (table.keys)
      return bad_file(file_.path(), table.label(), " has keys, which a matrix lacks; update_rows takes both");
    if (table.dim != shape_.cols) {
      return bad_file(file_.path(), table.label(), " has dim ", table.dim, ", but tensor ", quote(table_.prefix),
                      " has ", shape_.cols, " columns");
    }
    TBE_DETAIL_TRY(check_total_rows(file_.path(), table, shape_.rows));
    TableLoader loader(owner, place);
    Transfers transfers(owner.copy);
    TBE_DETAIL_TRY(loader.add({{&file_, &table_, table.range()}}, true, transfers));
    return transfers.run();
  }

 private:
  SavedFile file_;
  SavedTable table_;
  Shape shape_;
};

}  // namespace detail::io
TBE_NAMESPACE_END
