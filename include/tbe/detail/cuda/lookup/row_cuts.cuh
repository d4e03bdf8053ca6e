// How a feature's rows are cut into chunks, of which each lane of a group holds one.
//
// Sums go column by column, so the cut does not change their bits.
#pragma once

#include "../../kernels/formats.hpp"
#include "../chunk.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Calls `body(Format{})`. Only quantized tables have a `format` that their type does not give.
template <class emb_t, class Body>
TBE_DETAIL_DEVICE void with_rows_format([[maybe_unused]] RowFormat format, Body body) {
  if constexpr (std::is_same_v<emb_t, Quantized>) {
    with_format(format, body);
  } else {
    body(FloatRows<emb_t>{});
  }
}

/// The elements in a chunk that fits any row: one, or a byte of them.
template <class Format>
inline constexpr int smallest_chunk = max(8 / Format::bits, 1);

/// A format, and the number of its elements in a chunk.
template <class RowsFormat, int elements>
struct ChunkForm {
  using Format = RowsFormat;
  static constexpr int size = elements;
  static constexpr unsigned bytes = elements * Format::bits / 8;

  /// Whether the feature's rows are whole chunks at aligned addresses. Codes are loaded a word at a time at most.
  TBE_DETAIL_DEVICE static bool fits(const FeatureInfo& feature) {
    constexpr unsigned alignment = Format::bits > 8 ? bytes : min(bytes, 4U);
    const unsigned place = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(feature.data)) | feature.stride;
    return (place % alignment | in_whole_bytes(feature) % size) == 0;
  }

  /// The columns of a row, with those that only fill its last byte.
  TBE_DETAIL_DEVICE static unsigned in_whole_bytes(const FeatureInfo& feature) {
    return round_up<unsigned>(feature.columns.count, smallest_chunk<Format>);
  }
};

/// The usual cut: aligned rows that one group of lanes covers with 16 bytes each.
template <class emb_t>
struct OneTile {
  using Form = ChunkForm<FloatRows<emb_t>, widest_chunk<emb_t>>;
  static constexpr bool tiled = false;
  static constexpr int largest = Form::size;

  unsigned chunks;

  TBE_DETAIL_DEVICE static unsigned size() { return Form::size; }
  TBE_DETAIL_DEVICE static unsigned bytes() { return Form::bytes; }
  TBE_DETAIL_DEVICE static unsigned header_bytes() { return 0; }

  template <class Body>
  TBE_DETAIL_DEVICE void with_form(Body body) const {
    body(Form{});
  }
};

/// Any rows, in the widest chunks that their size and alignment allow, and in tiles if the lanes do not cover them.
/// The form is a run-time value, so that all forms share the code that is not the loop over rows.
template <class emb_t, int codes_per_lane = 0>
class AnyCut {
 public:
  static constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  static constexpr bool tiled = true;
  static constexpr int largest = widest_chunk<std::conditional_t<quantized, Half, emb_t>>;

  unsigned chunks;

  TBE_DETAIL_DEVICE AnyCut(const FeatureInfo& feature, RowFormat format) {
    first_form(
        format, [&](auto form) { return form.fits(feature); },
        [&](auto form) {
          using Form = decltype(form);
          form_ = Form::size | Form::bytes << 8 | Form::Format::header_bytes << 16;
          chunks = form.in_whole_bytes(feature) / Form::size;
        });
    form_ |= static_cast<unsigned>(format) << 24;
  }

  TBE_DETAIL_DEVICE unsigned size() const { return byte(0); }
  TBE_DETAIL_DEVICE unsigned bytes() const { return byte(1); }
  TBE_DETAIL_DEVICE unsigned header_bytes() const { return quantized ? byte(2) : 0; }

  template <class Body>
  TBE_DETAIL_DEVICE void with_form(Body body) const {
    const unsigned own_size = size();
    first_form(
        static_cast<RowFormat>(byte(3)), [&](auto form) { return own_size == decltype(form)::size; }, body);
  }

 private:
  TBE_DETAIL_DEVICE unsigned byte(int number) const { return computed_once(form_) >> 8 * number & 0xff; }

  /// Calls `body` with the format's widest form that passes `test`, or else with the one that fits any row.
  template <class Test, class Body>
  TBE_DETAIL_DEVICE static void first_form(RowFormat format, Test test, Body body) {
    with_rows_format<emb_t>(format, [&](auto rows) {
      using Format = decltype(rows);
      constexpr int widest = Format::bits > 8 ? 128 / Format::bits : codes_per_lane;
      constexpr int narrowest = smallest_chunk<Format>;
      if constexpr (widest > narrowest) {
        if (test(ChunkForm<Format, widest>{})) return body(ChunkForm<Format, widest>{});
      }
      if constexpr (widest / 2 > narrowest) {
        if (test(ChunkForm<Format, widest / 2>{})) return body(ChunkForm<Format, widest / 2>{});
      }
      body(ChunkForm<Format, narrowest>{});
    });
  }

  unsigned form_;  // Four numbers in one register.
};

TBE_CUDA_NAMESPACE_END
