// Files that are cut short, damaged or made up.
#include <cstring>
#include <nlohmann/json.hpp>

#include "support.hpp"

namespace test {
namespace {

using Json = nlohmann::json;

void write_container(const std::string& path, const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  write_file(path, std::string(reinterpret_cast<const char*>(&length), 8) + header + data);
}

/// A file taken apart, to be written again with a change.
struct Parts {
  Json header;
  Json manifest;
  std::string data;

  explicit Parts(const std::string& path) {
    const std::string bytes = read_file(path);
    std::uint64_t length = 0;
    std::memcpy(&length, bytes.data(), 8);
    header = Json::parse(bytes.substr(8, length));
    manifest = Json::parse(header["__metadata__"]["tbe"].get<std::string>());
    data = bytes.substr(8 + length);
  }

  /// Sets one element of a tensor.
  template <class T>
  void set(const std::string& tensor, std::size_t index, T value) {
    std::memcpy(&data[header[tensor]["data_offsets"][0].get<std::size_t>() + index * sizeof(T)], &value, sizeof(T));
  }
};

/// It has no checksums, like a file of version 1, so that the other checks get to see the change.
void write_changed(const std::string& path, const std::function<void(Parts&)>& change) {
  Parts parts(path);
  parts.header["__metadata__"]["tbe_format"] = "1";
  parts.header["__metadata__"].erase("tbe_checksum");
  change(parts);
  parts.header["__metadata__"]["tbe"] = parts.manifest.dump();
  write_container("bad", parts.header.dump(), parts.data);
}

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "a truncated file is refused wherever it ends") {
  tbe::save(trained(2), "model");
  const std::string whole = read_file("model");
  Trainer bags = trained(1);
  for (std::size_t cut = 1; cut <= whole.size(); cut += cut + 100 < whole.size() && cut > 8 ? 97 : 1) {
    write_file("bad", whole.substr(0, whole.size() - cut));
    check_load_refused(bags, {"bad"}, "cannot load bad: it is truncated");
  }
  write_file("bad", whole + " ");
  check_load_refused(bags, {"bad"}, "it is too long");
}

TEST_CASE_METHOD(ScratchFolder, "a header's claims are checked before they are believed") {
  Trainer bags = trained(1);
  const auto refused = [&](const std::string& header, const std::string& cause) {
    write_container("bad", header, "12345678");
    check_load_refused(bags, {"bad"}, cause);
  };
  const auto tensor = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  refused("{", "its header is not a JSON object");
  refused("{\"a\":" + std::string(31, '[') + std::string(31, ']') + "}", "no valid \"a\"");
  refused(R"({"__metadata__":{"a":1}})", "no valid \"a\"");
  refused("{\"a\":" + tensor("[-2]", "[0,8]") + "}", "no valid \"shape\"");
  refused("{\"a\":" + tensor("[2]", "[8,0]") + "}", "no valid \"data_offsets\"");
  refused("{\"a\":" + tensor("[2]", "[0]") + "}", "no valid \"data_offsets\"");
  refused("{\"a\":" + tensor("[2]", "[0,18446744073709551615]") + "}", "no valid \"data_offsets\"");
  refused("{\"a\":" + tensor("[3]", "[0,8]") + "}", "is F32 [3], but has 8 bytes");
  refused("{\"a\":" + tensor("[2305843009213693953,2]", "[0,8]") + "}", "but has 8 bytes");  // 8 modulo 2^64.
  refused("{\"a\":" + tensor("[1000000000000]", "[0,4000000000000]") + "}", "it is truncated");
  refused("{\"a\":" + tensor("[1]", "[4,8]") + "}", "does not start where");
  refused("{\"a\":" + tensor("[2]", "[0,8]") + ",\"b\":" + tensor("[1]", "[4,8]") + "}", "does not start where");
  refused("{\"a\":" + tensor("[2]", "[0,8]") + "}", "tbe did not write it");
  write_file("bad", "label,count\n1,2\n");
  check_load_refused(bags, {"bad"}, "it is not a safetensors file");
}

TEST_CASE_METHOD(ScratchFolder, "metadata that disagrees with the tensors or the rules is refused") {
  tbe::save(trained(2), "model");
  Trainer bags = trained(1);
  const auto refused = [&](const char* pointer, const Json& value, const std::string& cause) {
    write_changed("model", [&](Parts& parts) { parts.manifest[Json::json_pointer(pointer)] = value; });
    check_load_refused(bags, {"bad"}, cause);
  };
  refused("/tables/1/dim", 8, "\"item.weights\" is F16 [50, 7], not F16 [50, 8]");
  refused("/tables/1/format", "bf16", "not BF16 [50, 7]");
  refused("/tables/1/format", "int8", "no valid \"format\"");
  refused("/tables/1/prefix", "other", "it lacks the tensor \"other.weights\"");
  refused("/tables/1/total_rows", 49, "no valid \"total_rows\"");
  refused("/tables/1/rate_factor", -1, "rate_factor must be finite");
  refused("/features/0", 2, "feature 0 reads table 2");
  refused("/step_record/lr", 1e300, "no valid \"lr\"");
  refused("/step_record/seed", "12", "no valid \"seed\"");
  refused("/optimizer/name", "lamb", "the optimizer is adam, but it was saved with lamb");
  refused("/optimizer/settings/beta1", 0.5, "the optimizer's beta1 is 0.9, but it was saved with 0.5");
  write_changed("model", [](Parts& parts) { parts.header["__metadata__"]["tbe_format"] = "4"; });
  check_load_refused(bags, {"bad"}, R"(it has format version "4", but this release reads 1 to 3)");

  write_changed("model", [](Parts& parts) { parts.manifest["from_a_later_release"] = 1; });
  tbe::load(bags, "bad");
  CHECK(Snapshot(bags) == Snapshot(trained(2)));
}

TEST_CASE("no value of the wrong type or size in the metadata gets through") {
  const ScratchFolder folder;
  for (const char* name : {"/training", "/quantized", "/delta"}) {
    const std::string path = TBE_TEST_IO "/version_1" + std::string(name) + ".safetensors";
    const Json leaves = Parts(path).manifest.flatten();
    for (const auto& leaf : leaves.items()) {
      for (const Json& value : {Json(), Json::array({1}), Json(-1e300)}) {
        INFO(name << leaf.key() << " = " << value);
        write_changed(path, [&](Parts& parts) { parts.manifest[Json::json_pointer(leaf.key())] = value; });
        tbe::FileInfo info;
        check_refused(tbe::try_inspect("bad", info), "its metadata has no valid");
      }
    }
  }
}

TEST_CASE_METHOD(ScratchFolder, "a remapping or an id that is out of range is refused") {
  Server server = pruned_server(two_tables(), served_formats(), keep_every(2, 50));
  tbe::save(server, "served");
  for (const std::int32_t stored : {25, -2}) {
    write_changed("served", [&](Parts& parts) { parts.set("item.remapping", 49, stored); });
    check_load_refused(server, {"bad"}, "remaps row 49 outside its stored rows");
    CHECK_THROWS_AS(tbe::inspect("bad"), tbe::Error);
  }

  Trainer trainer = trained(2);
  tbe::save_delta(trainer, "delta", {served_formats()});
  for (const std::int64_t id : {-1, 0, 50}) {
    write_changed("delta", [&](Parts& parts) { parts.set("item.ids", 1, id); });
    check_delta_refused(server, "bad", "id " + std::to_string(id) + " is out of order, or outside table \"item\"");
  }
  write_changed("delta", [](Parts& parts) { parts.manifest["version"] = parts.manifest["from_version"]; });
  check_delta_refused(server, "bad", "it leads from version 0 to version 0");
}

TEST_CASE_METHOD(ScratchFolder, "a named matrix loads from anyone's file") {
  // 1, -2, 0.5 and 3 in each type, at odd addresses.
  const std::string data(
      "?\0\0\x80\x3f\0\0\0\xc0\0\0\0\x3f\0\0\x40\x40"
      "\0\x3c\0\xc0\0\x38\0\x42"
      "\x80\x3f\0\xc0\0\x3f\x40\x40",
      33);
  write_container("theirs", R"({"__metadata__": null,
    "new":  {"dtype": "F4",   "shape": [1, 2], "data_offsets": [0, 1]},
    "flat": {"dtype": "F32",  "shape": [0],    "data_offsets": [1, 1]},
    "f32":  {"dtype": "F32",  "shape": [2, 2], "data_offsets": [1, 17]},
    "f16":  {"dtype": "F16",  "shape": [2, 2], "data_offsets": [17, 25]},
    "bf16": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [25, 33]}})",
                  data);
  const tbe::Layout layout({{"whole", 2, 2}, shard({"last", 1, 2}, 0, 1), {"short", 1, 2}, {"wide", 2, 3}});
  for (const char* name : {"f32", "f16", "bf16"}) {
    CHECK(tbe::tensor_shape("theirs", name) == tbe::Shape{2, 2});
    Trainer bags(layout, {}, tracking());
    tbe::load_tensor(bags, 0, "theirs", name);
    CHECK(rows_of(bags, 0) == std::vector<float>{1, -2, 0.5F, 3});
    CHECK(bags.memory(0).changed[0] == 3);
    Server server(layout, std::vector(4, RowFormat::fp8));
    tbe::load_tensor(server, 1, "theirs", name);
    CHECK(rows_of(server, 1) == std::vector<float>{0.5F, 3});
  }
  Trainer bags(layout);
  check_refused(tbe::try_load_tensor(bags, 0, "theirs", "f64"), R"(no tensor "f64"; it has "bf16", "f16")");
  check_refused(tbe::try_load_tensor(bags, 0, "theirs", "new"), "is F4 [1, 2], not a matrix of");
  check_refused(tbe::try_load_tensor(bags, 0, "theirs", "flat"), "is F32 [0], not a matrix of");
  check_refused(tbe::try_load_tensor(bags, 2, "theirs", "f32"), "has 1 rows, but 2 were saved");
  check_refused(tbe::try_load_tensor(bags, 3, "theirs", "f32"), "has dim 3, but tensor \"f32\" has 2 columns");
  check_refused(tbe::try_load_tensor(bags, 4, "theirs", "f32"), "no table 4", tbe::Code::invalid_argument);
  CHECK(Snapshot(bags) == Snapshot(Trainer(layout)));
}

}  // namespace test
