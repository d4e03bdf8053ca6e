// How a lookup reads the rows of each format.
//
// A copy of a decoder begins a bag; `add` takes one of its rows, and `finish` completes the sum. `each` calls
// `body(slice, values)` for the vectors of one row on its own.
#pragma once

#include "../../../core/table_memory.hpp"
#include "../../kernels/formats.hpp"
#include "../simd/row.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Prefetches as `add` does, where there is no row to add.
template <class Format, class Next, class RowWidth>
TBE_DETAIL_KERNEL_PART void request(const Next& next, const RowWidth& width) {
  if constexpr (Format::bits > 8) {
    next.prefetch_row(width);
  } else {
    next.prefetch_all(elements_in<Format>(width.dim()));
  }
}

/// What a decoder is made from.
struct Panel {
  RowEncoding encoding;
  std::int64_t skipped_bytes;  // Rows' addresses have been advanced by the codes of the panels before this one.
};

template <class Format, class RowWidth>
struct Decoder;

template <class T, class RowWidth>
struct Decoder<FloatRows<T>, RowWidth> {
  TBE_DETAIL_INLINE explicit Decoder(const Panel& /*panel*/) {}

  template <class Factor, class Next>
  TBE_DETAIL_KERNEL_PART void add(Row<RowWidth>& total, const T* row, Factor factor, const Next& next) {
    total.add(row, factor, next);
  }
  TBE_DETAIL_KERNEL_PART void finish(Row<RowWidth>& /*total*/) {}

  template <class Body>
  TBE_DETAIL_KERNEL_PART void each(const RowWidth& width, const T* row, const Prefetch<T>& next, Body body) const {
    width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width, slice);
      body(slice, load<typename RowWidth::Set>(row + slice.column, slice.lanes));
    });
  }
};

/// The bytes of one vector's codes, from a row that may be narrower than a vector.
template <class Set, class Part>
TBE_DETAIL_INLINE typename Set::Bytes load_bytes(const std::byte* from, [[maybe_unused]] const Part& part) {
  if constexpr (std::is_same_v<Part, Whole>) {
    return Set::load_bytes(from);
  } else {
    // Two reads that may overlap, or three of one byte.
    const auto at = [&](int byte, auto unit) TBE_DETAIL_INLINE_LAMBDA {
      return static_cast<std::uint64_t>(load_unaligned<decltype(unit)>(from + byte)) << 8 * byte;
    };
    const int count = part.count;
    const auto one = [&](int byte) TBE_DETAIL_INLINE_LAMBDA { return at(byte, std::byte{}); };
    const std::uint64_t word = count >= 4 ? at(0, 0U) | at(count - 4, 0U) : one(0) | one(count / 2) | one(count - 1);
    return Set::load_bytes(&word);
  }
}

template <class RowWidth>
struct Decoder<Fp8Rows, RowWidth> {
  using Set = typename RowWidth::Set;

  Fp8Rows::Decoder format;

  TBE_DETAIL_INLINE explicit Decoder(const Panel& panel) : format(panel.encoding) {}

  template <class Factor>
  TBE_DETAIL_KERNEL_PART void add(Row<RowWidth>& total, const std::byte* row, Factor factor,
                                  const Prefetch<std::byte>& next) {
    request<Fp8Rows>(next, total.width());
    total.add_each(factor, [&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { return unscaled(row, slice); });
  }
  TBE_DETAIL_KERNEL_PART void finish(Row<RowWidth>& total) { total.scale(format.factor); }

  template <class Body>
  TBE_DETAIL_KERNEL_PART void each(const RowWidth& width, const std::byte* row, const Prefetch<std::byte>& next,
                                   Body body) const {
    request<Fp8Rows>(next, width);
    width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { body(slice, unscaled(row, slice) * format.factor); });
  }

 private:
  template <class Lanes>
  TBE_DETAIL_INLINE Floats<Set> unscaled(const std::byte* row, const Slice<Lanes>& slice) const {
    return Set::from_half(Set::halves_of(load_bytes<Set>(row + slice.column, slice.lanes), format.shift));
  }
};

/// The biases are summed apart, and added once for the whole bag.
template <int bits, class RowWidth>
struct Decoder<IntegerRows<bits>, RowWidth> {
  using Set = typename RowWidth::Set;

  std::int64_t skipped_bytes;
  Floats<Set> headers = 0.0F;

  TBE_DETAIL_INLINE explicit Decoder(const Panel& panel) : skipped_bytes(panel.skipped_bytes) {}

  template <class Factor>
  TBE_DETAIL_KERNEL_PART void add(Row<RowWidth>& total, const std::byte* row, [[maybe_unused]] Factor factor,
                                  const Prefetch<std::byte>& next) {
    request<IntegerRows<bits>>(next, total.width());
    Floats<Set> header = Set::two_halves(row - skipped_bytes);
    if constexpr (!std::is_same_v<Factor, Unscaled>) header *= factor;
    headers += header;
    total.add_each(header.native[0], [&](const auto& slice)
                                         TBE_DETAIL_INLINE_LAMBDA { return codes(row + integer_header_bytes, slice); });
  }

  TBE_DETAIL_KERNEL_PART void finish(Row<RowWidth>& total) { total.shift(headers.native[1]); }

  template <class Body>
  TBE_DETAIL_KERNEL_PART void each(const RowWidth& width, const std::byte* row, const Prefetch<std::byte>& next,
                                   Body body) const {
    request<IntegerRows<bits>>(next, width);
    const Floats<Set> header = Set::two_halves(row - skipped_bytes);
    const Floats<Set> scale = header.native[0];
    const Floats<Set> bias = header.native[1];
    width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      body(slice, Set::multiply_add(scale, codes(row + integer_header_bytes, slice), bias));
    });
  }

 private:
  static constexpr int group = min(Set::lanes, 32 / bits);  // The codes that one 32-bit word gives to its lanes.

  template <class Lanes>
  TBE_DETAIL_INLINE static Floats<Set> codes(const std::byte* first, const Slice<Lanes>& slice) {
    if constexpr (bits == 8) {
      return Set::to_floats(Set::widen(load_bytes<Set>(first + slice.column, slice.lanes)));
    } else {
      const Bits<Set> places = (Set::lane_numbers() & (group - 1U)) * std::uint32_t{bits} + (32U - group * bits);
      Bits<Set> words;
      if constexpr (std::is_same_v<Lanes, Whole> && group == Set::lanes) {
        words = word_before(first, slice.column + group, slice.last);
      } else if constexpr (std::is_same_v<Lanes, Whole>) {
        words = Set::two_words(word_before(first, slice.column + group, slice.last),
                               word_before(first, slice.column + Set::lanes, slice.last));
      } else {
        const std::ptrdiff_t end = slice.column + slice.lanes.count;
        words = word_before(first, end, false) << (-end * bits & 7) >> (group - slice.lanes.count) * bits;
      }
      return Set::template low_bits_to_floats<bits>(words >> places);
    }
  }

  /// A word whose top bits are the codes before `column`. It is read backwards, so it may take in the header but never
  /// passes the row's end. Only a row's last vector can end within a byte.
  TBE_DETAIL_INLINE static std::uint32_t word_before(const std::byte* first, std::ptrdiff_t column, bool anywhere) {
    const std::byte* end = first + ((column * bits + 7) >> 3);
    const auto spare = static_cast<int>(anywhere ? -column * bits & 7 : 0);
    if (anywhere && group * bits == 32)
      return static_cast<std::uint32_t>(load_unaligned<std::uint64_t>(end - 8) << spare >> 32);
    return load_unaligned<std::uint32_t>(end - 4) << spare;
  }
};

/// Sets `to` to the values of one stored row.
template <class Format, class RowWidth, class Element>
TBE_DETAIL_KERNEL_PART void decode(Row<RowWidth>& to, const Panel& panel, const Element* row,
                                   const Prefetch<Element>& next) {
  Decoder<Format, RowWidth>(panel).each(to.width(), row, next,
                                        [&](const auto& slice, const auto& values)
                                            TBE_DETAIL_INLINE_LAMBDA { to[slice.nth] = values; });
}

TBE_CPU_NAMESPACE_END
