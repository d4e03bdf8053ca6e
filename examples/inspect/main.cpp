// tbe_inspect: prints what a checkpoint or a delta holds, and verifies its checksums.
#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tbe/io/file_info.hpp>
#include <utility>
#include <vector>

#include "common/command_line.hpp"
#include "common/run_main.hpp"

namespace {

using Row = std::vector<std::string>;

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream joined;
  (joined << ... << parts);
  return joined.str();
}

/// A file's text on one short line, with nothing that a terminal would take for a command.
std::string printable(std::string words) {
  constexpr std::size_t longest = 100;
  std::size_t end = std::min(words.size(), longest);
  while (end < words.size() && (words[end] & 0xc0) == 0x80) ++end;  // Not inside a character of UTF-8.
  if (end < words.size()) words = text(words.substr(0, end), "... (", words.size(), " bytes)");
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7f; };
  std::replace_if(words.begin(), words.end(), is_control, ' ');
  return words;
}

std::string hex(std::uint64_t value) { return text(std::hex, std::setfill('0'), std::setw(16), value); }

/// The low half of a version counts the deltas.
std::string version_text(std::uint64_t version) { return text(version & 0xffffffff, " (", hex(version), ")"); }

std::string optimizer_text(const tbe::OptimizerInfo& optimizer) {
  std::string words = optimizer.name.empty() ? "unnamed" : printable(optimizer.name);
  for (const auto& [name, value] : optimizer.settings) words += text(" ", printable(name), "=", value);
  const char* before = "; state: ";
  for (const std::string& slot : optimizer.state) words += std::exchange(before, ", ") + printable(slot);
  return words;
}

/// Prints a blank line, and then rows of equal length in columns.
void print_columns(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t cell = 0; cell < row.size(); ++cell) widths[cell] = std::max(widths[cell], row[cell].size());
  }
  std::cout << '\n';
  for (const Row& row : rows) {
    for (std::size_t cell = 0; cell + 1 < row.size(); ++cell)
      std::cout << row[cell] << std::string(widths[cell] + 2 - row[cell].size(), ' ');
    std::cout << row.back() << '\n';
  }
}

void print_summary(const std::string& path, const tbe::FileInfo& file) {
  constexpr std::array kinds{"training checkpoint", "quantized checkpoint", "delta"};
  std::cout << path << ": " << kinds.at(static_cast<std::size_t>(file.kind)) << ", format " << file.format_version
            << ", " << std::filesystem::file_size(path) << " bytes\n";
  std::vector<Row> rows;
  if (file.kind == tbe::FileKind::delta) rows.push_back({"from version", version_text(file.from_version)});
  rows.push_back({"version", version_text(file.version)});
  rows.push_back({"history", file.history == 0 ? "none" : hex(file.history)});
  if (file.kind == tbe::FileKind::training) {
    rows.push_back({"step", text(file.step_record.step)});
    rows.push_back({"learning rate", text(file.step_record.lr)});
  }
  print_columns(rows);
}

void print_tables(const tbe::FileInfo& file) {
  const bool trains = file.kind == tbe::FileKind::training;
  std::vector<Row> rows{{"table", "id", "rows", "stored", "dim", "format", "features", "bytes"}};
  if (trains) rows[0].emplace_back("optimizer");
  for (std::size_t place = 0; place < file.formats.size(); ++place) {
    const tbe::Table& table = file.layout.tables()[place];
    std::string range = text(table.rows);
    if (table.rows != file.total_rows[place]) range += text(" from ", table.first_row, " of ", file.total_rows[place]);
    if (table.keys) range = text(file.key_counts[place].held, " keys of ", table.rows);
    if (table.keys && table.keys->ranks > 1) range += text(", rank ", table.keys->rank, " of ", table.keys->ranks);
    rows.push_back({printable(table.name), text(table.id), range, text(file.stored_rows[place]), text(table.dim),
                    tbe::name_of(file.formats[place]), text(file.layout.features_of(static_cast<int>(place)).size()),
                    text(file.table_bytes[place])});
    if (trains) rows.back().push_back(optimizer_text(file.optimizers[place]));
  }
  print_columns(rows);
}

void print_own_values(const tbe::FileInfo& file) {
  std::vector<Row> tensors{{"tensor", "type", "shape"}};
  for (const auto& [name, tensor] : file.tensors) {
    std::string extents;
    for (const std::int64_t extent : tensor.shape) extents += text(extents.empty() ? "" : ", ", extent);
    tensors.push_back({printable(name), printable(tensor.dtype), text("[", extents, "]")});
  }
  if (!file.tensors.empty()) print_columns(tensors);
  std::vector<Row> strings{{"string", "value"}};
  for (const auto& [key, value] : file.strings) strings.push_back({printable(key), printable(value)});
  if (!file.strings.empty()) print_columns(strings);
}

void run(int argc, char** argv) {
  std::string checksums = "verify";
  const example::Command command{
      "Usage: tbe_inspect [OPTIONS] FILE\n"
      "Prints what a checkpoint or a delta holds. It fails if any part of the file does not match its checksum.",
      {example::name_option("checksums", "verify, which reads the whole file, or ignore", checksums)}};
  const auto path = example::parse_command_line(command, argc, argv);
  if (!path) throw std::runtime_error("expected a file; see --help");
  if (checksums != "verify" && checksums != "ignore")
    throw std::runtime_error("--checksums takes verify or ignore, not '" + checksums + "'");

  // A file that was edited is still described, before its checksums fail.
  tbe::FileInfo file;
  const tbe::FileStatus described = tbe::try_inspect(*path, file, tbe::Checksums::ignore);
  if (described.ok()) {
    print_summary(*path, file);
    print_tables(file);
    print_own_values(file);
    std::cout << std::endl;
  }
  if (checksums == "verify") tbe::verify_checksums(*path);
  tbe::check(described);
  const char* verdict = checksums == "verify" ? "all match" : "not verified";
  std::cout << "checksums: " << (file.format_version < 2 ? "none in this format" : verdict) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return example::run_main("tbe_inspect", [&] { run(argc, argv); });
}
