#pragma once

#include <variant>

#include "backend/sweep/moves.hpp"
#include "backend/sweep/totals.hpp"

// What the fault patterns add up over a tensor to confirm a hypothesis. A new term also goes in the list at the end.

namespace kernelscope::sweep {

/// For a run that stops at two limits. It counts the elements that are cut off at the upper and at the lower one, and
/// those far beyond a limit that are cut off and that are not. Last comes the squared error that the limits leave.
/// The maxima are of the reference and of its negative, where it is far beyond and cut off.
struct clamp_term {
  static constexpr reads needs = reads::nothing_more;
  using result = totals<5, 2>;

  float low = 0, high = 0, far = 0;

  KS_HOST_DEVICE float limited(float x) const { return smaller(larger(x, low), high); }
  KS_HOST_DEVICE bool is_cut(const element& each) const { return (each.y != each.x) & (each.y == limited(each.x)); }
  KS_HOST_DEVICE result operator()(const element& each) const {
    const float excess = (each.x - limited(each.x)) * each.weight;
    const bool cut = is_cut(each), is_far = fabsf(excess) > far;
    const double left = static_cast<double>(each.error) + capped(excess, largest_error);
    return {{one_if(cut & (excess > 0)), one_if(cut & (excess < 0)), one_if(is_far & cut), one_if(is_far & !cut),
             left * left},
            {only_if(is_far & cut, each.x), only_if(is_far & cut, -each.x)}};
  }
};

/// Counts the errors above a threshold, and above a higher one. The squares and the maximum are of the others.
struct threshold_term {
  static constexpr reads needs = reads::nothing_more;
  using result = totals<3, 1>;

  float threshold = 0, far = 0;

  KS_HOST_DEVICE result operator()(const element& each) const {
    const float size = fabsf(each.error), rest = size > threshold ? 0 : size;
    return {{one_if(size > threshold), one_if(size > far), static_cast<double>(rest) * rest}, {rest}};
  }
};

/// Counts the elements in which the run is nearer to zero than the reference, and further from it.
struct shrink_term {
  static constexpr reads needs = reads::nothing_more;
  using result = totals<2>;

  KS_HOST_DEVICE result operator()(const element& each) const {
    return {{one_if(fabsf(each.y) < fabsf(each.x)), one_if(fabsf(each.y) > fabsf(each.x))}, {}};
  }
};

/// Counts the reference's values that are not zero, and those of them whose magnitude is below a limit.
struct underflow_term {
  static constexpr reads needs = reads::nothing_more;
  using result = totals<2>;

  float limit = 0;

  KS_HOST_DEVICE bool is_small(const element& each) const { return (each.x != 0) & (fabsf(each.x) < limit); }
  KS_HOST_DEVICE result operator()(const element& each) const {
    return {{one_if(each.x != 0), one_if(is_small(each))}, {}};
  }
};

/// The count and the squared error of the elements that are zero only in the run, and the reference's largest there.
struct zeroed_term {
  static constexpr reads needs = reads::nothing_more;
  using result = totals<2, 1>;

  KS_HOST_DEVICE result operator()(const element& each) const {
    const bool is_zeroed = (each.y == 0) & (each.x != 0);
    const double error = is_zeroed ? each.error : 0;
    return {{one_if(is_zeroed), error * error}, {only_if(is_zeroed, fabsf(each.x))}};
  }
};

/// Of the broken elements: those that are NaN in the run, those that are infinite, and the NaN that follow another.
/// The maxima are of the reference's finite magnitudes there, and of their negatives.
struct broken_term {
  static constexpr reads needs = reads::stored;
  using result = totals<3, 2, double>;

  KS_HOST_DEVICE result operator()(const element& each, const stored_values& stored) const {
    const bool is_broken = each.is == role::broken;
    const double x = is_broken ? std::fabs(stored.x) : HUGE_VAL, y = is_broken ? stored.y : 0;
    const double nan = std::isnan(y) ? 1 : 0, infinite = std::fabs(y) == HUGE_VAL ? 1 : 0;
    return {{nan, infinite, std::isnan(stored.previous_y) ? nan : 0},
            {only_if(is_finite(x), x), only_if(is_finite(x), -x)}};
  }
};

/// Counts the zeros of the run that have an error above a level and follow another zero; and all its zeros, with the
/// elements that are not ordinary.
struct zero_run_term {
  static constexpr reads needs = reads::stored;
  using result = totals<2>;

  float above = 0;

  KS_HOST_DEVICE result operator()(const element& each, const stored_values& stored) const {
    const double lost = one_if((each.y == 0) & (fabsf(each.error) > above));
    return {{stored.previous_y == 0 ? lost : 0, one_if((each.y == 0) & (each.is != role::outside))}, {}};
  }
};

/// Counts the integers that differ; the rows of `width` that differ; and those with the same values in another order.
struct choice_term {
  static constexpr reads needs = reads::anything;
  using result = totals<3>;

  static constexpr int widest = 64;
  /// Zero if rows are not compared.
  int width = 0;

  KS_HOST_DEVICE result operator()(const element& each, const weighed_pair& pair) const {
    const double differs = one_if(each.error != 0);
    if (width == 0 || each.flat % width != 0) return {{differs, 0, 0}, {}};
    double x[widest], y[widest];
    bool is_equal = true, is_reordered = true;
    for (int i = 0; i < width; ++i) {
      x[i] = value_at(pair.reference, each.flat + i);
      y[i] = value_at(pair.run, each.flat + i);
      is_equal = is_equal && x[i] == y[i];
    }
    if (is_equal) return {{differs, 0, 0}, {}};
    for (int i = 0; i < width && is_reordered; ++i) {
      int surplus = 0;
      for (int other = 0; other < width; ++other) surplus += (x[other] == x[i] ? 1 : 0) - (y[other] == x[i] ? 1 : 0);
      is_reordered = surplus == 0;
    }
    return {{differs, 1, one_if(is_reordered)}, {}};
  }
};

/// The products vv, ve and ee of another tensor's weighted value (v) and the error (e).
struct multiple_term {
  static constexpr reads needs = reads::anything;
  using result = totals<3>;

  layout other;

  KS_HOST_DEVICE result operator()(const element& each, const weighed_pair& pair) const {
    const double weighted = value_at(other, each.flat) * pair.prescale * each.weight;
    const double v = is_finite(weighted) ? weighted : 0, e = each.error;
    return {{v * v, v * e, e * e}, {}};
  }
};

/// Counts the errors above a level; those in which the run holds another tensor's value; and those of these that are
/// not zero.
struct copy_term {
  static constexpr reads needs = reads::anything;
  using result = totals<3>;

  layout other;
  float above = 0;

  KS_HOST_DEVICE result operator()(const element& each, const weighed_pair& pair) const {
    if (!(fabsf(each.error) > above)) return result::none();
    const dtype type = pair.run.type;
    const double value = value_at(other, each.flat);
    const double stored = other.type == type ? value : value_of(type, encode(type, value));
    const bool is_same = stored == value_at(pair.run, each.flat);
    return {{1, one_if(is_same), one_if(is_same && each.y != 0)}, {}};
  }
};

/// For bytes that were written as one dtype and read as another. It counts the elements that can be tried, those that
/// are right once they are read back as they were written, and those that are right anyway.
struct misreading_term {
  static constexpr reads needs = reads::anything;
  using result = totals<3>;

  dtype written = dtype::f32, read = dtype::f32;
  /// The error that is allowed, as shares of the local scale and of the value.
  double of_scale = 0, of_value = 0;

  /// The bytes of an element are in `part_count()` elements of the run, from this one on.
  KS_HOST_DEVICE std::int64_t first_part(std::int64_t flat) const {
    if (info(written).bits == info(read).bits) return flat;
    return info(written).bits < info(read).bits ? flat / 2 : 2 * flat;
  }
  KS_HOST_DEVICE int part_count() const { return info(written).bits > info(read).bits ? 2 : 1; }

  /// `low` and `high` are the codes of the first and the last part.
  KS_HOST_DEVICE result of(const picked_element& each, std::uint64_t low, std::uint64_t high,
                           const weighed_pair& pair) const {
    const double x = value_of(pair.reference.type, each.reference_code), y = value_of(pair.run.type, each.run_code);
    if (x == 0 || !is_finite(x) || (!each.is_ordinary() && each.is != role::broken)) return result::none();
    const int bits = info(written).bits;
    std::uint64_t code = as_read(low, pair.run.type);
    if (bits < info(read).bits) code = code >> (each.flat % 2 * bits) & detail::low_bits(bits);
    if (bits > info(read).bits) code |= as_read(high, pair.run.type) << info(read).bits;
    const double scale = each.is_ordinary() ? 1 / (each.weight * pair.prescale) : std::fabs(x);
    const double allowed = of_scale * scale + of_value * std::fabs(x);
    return {{1, one_if(std::fabs(value_of(written, code) - x) <= allowed), one_if(std::fabs(y - x) <= allowed)}, {}};
  }

  KS_HOST_DEVICE result operator()(const element& each, const weighed_pair& pair) const {
    const std::int64_t first = first_part(each.flat), last = first + part_count() - 1;
    if (last >= pair.size) return result::none();
    const picked_element picked{each, pair.reference.code_at(each.flat), pair.run.code_at(each.flat)};
    return of(picked, pair.run.code_at(first), pair.run.code_at(last), pair);
  }

 private:
  KS_HOST_DEVICE std::uint64_t as_read(std::uint64_t code, dtype stored) const {
    return stored == read ? code : encode(read, value_of(stored, code));
  }
};

using any_term = std::variant<clamp_term, threshold_term, shrink_term, underflow_term, zeroed_term, broken_term,
                              zero_run_term, choice_term, multiple_term, copy_term, misreading_term, move_term>;

}  // namespace kernelscope::sweep
