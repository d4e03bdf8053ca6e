// The safetensors container: the length of a header, that header in JSON, and the tensors' bytes end to end. Every
// tensor that passes through here gets its checksums, or is verified against them.
#pragma once

#include <numeric>

#include "../options.hpp"
#include "checksums.hpp"
#include "files.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tbe: files need a little-endian host");

inline constexpr std::int64_t length_bytes = 8;

/// What the files of one call share.
struct Reading {
  Checksums checksums = Checksums::verify;
  std::shared_ptr<OpenFiles> open_files = std::make_shared<OpenFiles>();
};

class TensorReader {
 public:
  /// Checks every claim of the header against the size of the file, and then the header's checksum.
  TBE_DETAIL_COLD FileStatus open(const std::string& path, const Reading& reading) {
    TBE_DETAIL_TRY(file_.open(path, reading.open_files));
    TBE_DETAIL_TRY(read_header());
    TBE_DETAIL_TRY(check_extents());
    return reading.checksums == Checksums::verify ? verify_header() : FileStatus();
  }

  const std::string& path() const { return file_.path(); }
  std::int64_t size() const { return file_.size(); }
  const Metadata& metadata() const { return header_.metadata; }
  const std::map<std::string, Tensor>& tensors() const { return header_.tensors; }
  const InputFile& input() const { return file_; }
  std::int64_t start_of(const Tensor& tensor) const { return data_start_ + tensor.bytes.begin; }
  bool verifies() const { return checksums_start_ != 0; }

  const Tensor* find(const std::string& name) const {
    const auto found = tensors().find(name);
    return found == tensors().end() ? nullptr : &found->second;
  }

  /// It is 0 for a file that tbe has not written, or that a later release has.
  int version() const {
    const auto format = metadata().find(format_key);
    int known = format == metadata().end() ? 0 : format_version;
    while (known != 0 && format->second != std::to_string(known)) --known;
    return known;
  }

  FileStatus check_format_version() const {
    const auto format = metadata().find(format_key);
    if (format == metadata().end() || version() != 0) return {};
    return bad_file(path(), "it has format version ", quote(format->second), ", but this release reads 1 to ",
                    format_version);
  }

  /// Reads and verifies some bytes of a tensor that the file is known to have. It allocates nothing if `verify` has
  /// seen them.
  FileStatus read(const std::string& name, Range bytes, void* to) const {
    const Tensor& tensor = *find(name);
    TBE_DETAIL_TRY(file_.read(data_start_ + tensor.bytes.begin + bytes.begin, to, bytes.size()));
    if (!verifies() || name == checksums_name) return {};
    // Whole blocks are checked again, in case they have come from the disk again.
    const Range whole{round_up(bytes.begin, block_bytes),
                      bytes.end == tensor.bytes.size() ? bytes.end : bytes.end / block_bytes * block_bytes};
    if (whole.size() > 0)
      TBE_DETAIL_TRY(check_blocks(tensor, whole, static_cast<const std::byte*>(to) + (whole.begin - bytes.begin)));
    return verify(name, bytes);
  }

  /// Verifies the blocks that hold some bytes of a tensor, each only once in the life of this reader.
  FileStatus verify(const std::string& name, Range bytes) const {
    if (!verifies() || name == checksums_name) return {};
    const Tensor& tensor = *find(name);
    const Range blocks = blocks_of(bytes);
    std::vector<std::byte> buffer;
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      if (verified_[static_cast<std::size_t>(tensor.first_block + block)]) continue;
      const Range part{block * block_bytes,
                       min(min(block + blocks_at_once, blocks.end) * block_bytes, tensor.bytes.size())};
      buffer.resize(static_cast<std::size_t>(part.size()));
      TBE_DETAIL_TRY(file_.read(data_start_ + tensor.bytes.begin + part.begin, buffer.data(), part.size()));
      TBE_DETAIL_TRY(check_blocks(tensor, part, buffer.data()));
    }
    return {};
  }

  FileStatus verify_all() const {
    for (const auto& [name, tensor] : tensors()) TBE_DETAIL_TRY(verify(name, {0, tensor.bytes.size()}));
    return {};
  }

  /// The CRC of each block of a tensor. They are the file's own if it has any to trust, and otherwise worked out.
  FileStatus block_checksums(const Tensor& tensor, std::vector<std::uint32_t>& crcs) const {
    crcs.resize(static_cast<std::size_t>(blocks_of({0, tensor.bytes.size()}).end));
    if (verifies() && tensor.name != checksums_name) {
      TBE_DETAIL_TRY(file_.read(checksums_start_ + 4 * tensor.first_block, crcs.data(), 4 * size_of(crcs)));
      for (std::uint32_t& crc : crcs) crc ^= header_checksum_;
      return {};
    }
    std::vector<std::byte> buffer(block_bytes);
    for (std::int64_t block = 0; block < size_of(crcs); ++block) {
      const Range bytes{block * block_bytes, min((block + 1) * block_bytes, tensor.bytes.size())};
      TBE_DETAIL_TRY(read(tensor.name, bytes, buffer.data()));
      Span<std::uint32_t>{crcs}[block] = crc32c(0, buffer.data(), bytes.size());
    }
    return {};
  }

 private:
  static constexpr std::int64_t blocks_at_once = 4;  // They stay in the L2 cache between the read and the check.

  FileStatus read_header() {
    if (size() < length_bytes) return bad_file(path(), "it is truncated: it has only ", size(), " bytes");
    std::uint64_t length = 0;
    TBE_DETAIL_TRY(file_.read(0, &length, length_bytes));
    if (length > longest_header)
      return bad_file(path(), length > static_cast<std::uint64_t>(size()) ? "it is not a safetensors file: " : "",
                      "its header would take ", length, " bytes, past the limit of ", longest_header);
    data_start_ = length_bytes + static_cast<std::int64_t>(length);
    if (data_start_ > size())
      return bad_file(path(), "it is truncated: it has ", size(), " bytes, but its header needs ", data_start_);
    std::string source(length, ' ');
    TBE_DETAIL_TRY(file_.read(length_bytes, source.data(), size_of(source)));
    const std::string cause = header_.parse(std::move(source));
    return cause.empty() ? FileStatus() : bad_file(path(), "its header ", cause);
  }

  FileStatus check_extents() const {
    std::multimap<std::pair<std::int64_t, std::int64_t>, const Tensor*> in_order;
    for (const auto& [name, tensor] : tensors()) in_order.insert({{tensor.bytes.begin, tensor.bytes.end}, &tensor});
    std::int64_t end = 0;
    for (const auto& [place, tensor] : in_order) {
      if (tensor->element_bytes() != 0 && tensor->bytes_needed() != tensor->bytes.size())
        return bad_file(path(), "tensor ", quote(tensor->name), " is ", tensor->form(), ", but has ",
                        tensor->bytes.size(), " bytes");
      if (tensor->bytes.begin != end)
        return bad_file(path(), "tensor ", quote(tensor->name), " does not start where the one before it ends");
      end = tensor->bytes.end;
    }
    const std::int64_t needed = data_start_ + end;
    if (needed == size()) return {};
    return bad_file(path(), needed > size() ? "it is truncated" : "it is too long", ": it has ", size(),
                    " bytes, but its tensors end at ", needed);
  }

  FileStatus verify_header() {
    TBE_DETAIL_TRY(check_format_version());
    const auto stated = metadata().find(header_checksum_key);
    if (stated == metadata().end()) {
      const bool needs_one = version() > 1;
      return needs_one ? damaged(path(), "its header has no checksum") : FileStatus();
    }
    header_checksum_ = checksum_of(header_);
    if (stated->second != checksum_text(header_checksum_))
      return damaged(path(), "its header does not match its checksum");
    const std::int64_t blocks = number_blocks(header_);
    const Tensor* checksums = find(checksums_name);
    if (checksums == nullptr || checksums->bytes.size() != 4 * blocks)
      return damaged(path(), "it does not have a checksum for each block");
    verified_.resize(static_cast<std::size_t>(blocks));
    checksums_start_ = data_start_ + checksums->bytes.begin;
    return {};
  }

  /// `data` holds `bytes` of the tensor, which are whole blocks.
  FileStatus check_blocks(const Tensor& tensor, Range bytes, const std::byte* data) const {
    std::array<std::uint32_t, 64> stated{};
    const Range blocks = blocks_of(bytes);
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      const std::int64_t place = (block - blocks.begin) % size_of(stated);
      if (place == 0)
        TBE_DETAIL_TRY(file_.read(checksums_start_ + 4 * (tensor.first_block + block), stated.data(),
                                  4 * min(size_of(stated), blocks.end - block)));
      const Range own{block * block_bytes, min((block + 1) * block_bytes, bytes.end)};
      if ((crc32c(0, data + (own.begin - bytes.begin), own.size()) ^ header_checksum_) != Span(stated)[place])
        return damaged(path(), "bytes ", own.begin, " to ", own.end - 1, " of tensor ", quote(tensor.name),
                       " do not match their checksum");
      verified_[static_cast<std::size_t>(tensor.first_block + block)] = true;
    }
    return {};
  }

  InputFile file_;
  Header header_;
  std::int64_t data_start_ = 0;
  std::int64_t checksums_start_ = 0;  // 0 if there are none, or they are ignored.
  std::uint32_t header_checksum_ = 0;
  mutable std::vector<bool> verified_;  // For each block.
};

class TensorWriter {
 public:
  TBE_DETAIL_COLD FileStatus open(const std::string& path, std::vector<Tensor> tensors, const Metadata& metadata) {
    TBE_DETAIL_TRY(place(path, std::move(tensors)));
    std::string header = header_with(metadata);
    header_bytes_ = round_up(size_of(header) + length_bytes, most_alignment) - length_bytes;
    const std::string excess = header_bytes_ > longest_header
                                   ? text("is longer than the limit of ", longest_header, " bytes")
                                   : Header().parse(std::move(header));
    return excess.empty() ? file_.open(path) : cannot_save(Code::limit_exceeded, path, "its header ", excess);
  }

  const std::string& path() const { return file_.path(); }

  /// The next bytes of a tensor that `open` was given.
  FileStatus append(const std::string& name, const void* from, std::int64_t bytes) {
    const Tensor& tensor = header_.tensors[name];
    std::int64_t& written = written_[name];
    const Range added{written, written + bytes};
    if (added.end > tensor.bytes.size()) return wrong_size(name);
    const Range blocks = blocks_of(added);
    for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
      const Range part{max(block * block_bytes, added.begin), min((block + 1) * block_bytes, added.end)};
      std::uint32_t& crc = Span(checksums_)[tensor.first_block + block];
      crc = crc32c(crc, static_cast<const std::byte*>(from) + (part.begin - added.begin), part.size());
    }
    written = added.end;
    return write(tensor.bytes.begin + added.begin, from, bytes);
  }

  /// Puts the whole file on disk, under its partial name. `metadata` may differ from what `open` was given, but must
  /// not be longer.
  TBE_DETAIL_COLD FileStatus finish(const Metadata& metadata) {
    for (const auto& [name, tensor] : header_.tensors)
      if (name != checksums_name && written_[name] != tensor.bytes.size()) return wrong_size(name);
    std::string header = header_with(metadata);
    if (size_of(header) > header_bytes_) return wrong_size(metadata_key);
    header.resize(static_cast<std::size_t>(header_bytes_), ' ');
    for (std::uint32_t& crc : checksums_) crc ^= header_checksum_;
    TBE_DETAIL_TRY(write(header_.tensors[checksums_name].bytes.begin, checksums_.data(), 4 * size_of(checksums_)));
    TBE_DETAIL_TRY(file_.write(length_bytes, header.data(), header_bytes_));
    TBE_DETAIL_TRY(file_.write(0, &header_bytes_, length_bytes));
    return file_.flush();
  }

  /// Gives a finished file its name. It allocates nothing unless it fails.
  FileStatus publish(bool keeps_partial = false) { return file_.publish(keeps_partial); }
  bool is_in_place() const { return file_.is_in_place(); }

 protected:
  /// Of a tensor that has been appended whole, until `finish`.
  Span<const std::uint32_t> checksums_of(const std::string& name) {
    const Tensor& tensor = header_.tensors[name];
    return {checksums_.data() + tensor.first_block, blocks_of({0, tensor.bytes.size()}).end};
  }

  /// Each starts at a multiple of the greatest power of two that divides its size, for a reader that maps the file.
  /// Without `open`, appending then only finds the checksums.
  FileStatus place(const std::string& path, std::vector<Tensor> tensors) {
    std::int64_t blocks = 0;
    for (const Tensor& tensor : tensors) blocks += divide_up(tensor.bytes_needed(), block_bytes);
    tensors.push_back({checksums_name, "I32", {blocks}});
    std::int64_t end = 0;
    for (std::int64_t alignment = most_alignment; alignment != 0; alignment /= 2) {
      for (Tensor& tensor : tensors) {
        if (std::gcd(tensor.bytes_needed(), most_alignment) != alignment) continue;
        if (!is_utf8(tensor.name))
          return cannot_save(Code::invalid_argument, path, "the name ", quote(tensor.name), " is not UTF-8");
        tensor.bytes = {end, end + tensor.bytes_needed()};
        end = tensor.bytes.end;
        if (tensor.name == metadata_key || !header_.tensors.emplace(tensor.name, tensor).second)
          return cannot_save(Code::invalid_argument, path, "two tensors would be named ", quote(tensor.name));
      }
    }
    checksums_.resize(static_cast<std::size_t>(number_blocks(header_)));
    return {};
  }

 private:
  static constexpr std::int64_t most_alignment = 64;

  std::string header_with(const Metadata& metadata) {
    header_.metadata = metadata;
    header_.metadata[format_key] = std::to_string(format_version);
    header_checksum_ = checksum_of(header_);
    header_.metadata[header_checksum_key] = checksum_text(header_checksum_);
    return header_.dump();
  }

  FileStatus write(std::int64_t position, const void* from, std::int64_t bytes) {
    return header_bytes_ == 0 ? FileStatus() : file_.write(length_bytes + header_bytes_ + position, from, bytes);
  }

  FileStatus wrong_size(const std::string& name) const {
    return cannot_save(Code::invalid_argument, path(), quote(name), " changed its size while it was being saved");
  }

  OutputFile file_;
  Header header_;
  std::int64_t header_bytes_ = 0;
  std::uint32_t header_checksum_ = 0;
  std::vector<std::uint32_t> checksums_;
  std::map<std::string, std::int64_t> written_;
};

TBE_DETAIL_IO_NAMESPACE_END
