// A product in blocks, which the threads share out; ops/common/cpu/multiply.h has the words. Only b
// is packed, a chunk of a block at a time, and a too if its rows are not contiguous.
#include "ops/matmul/cpu/product.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "ops/common/cpu/blocks.h"
#include "ops/common/cpu/shared_range.h"
#include "ops/common/cpu/threads.h"

namespace hotops::ops::matmul::cpu {
namespace {

using namespace ops::cpu;

constexpr int64_t kBlockRows = 768;  // b is packed again for each block, so blocks are tall.

/// The terms that a block sums by itself. Longer sums are added up in c, which rounds less often.
constexpr int64_t kSlab = 32 * kChunk;

/// A part of a matrix, along whichever of its dims is contiguous.
Ahead ahead_of(split::Matrix<const float> matrix, Range rows, Range columns) {
  const int64_t offset = rows.begin * matrix.row_stride + columns.begin * matrix.column_stride;
  if (!matrix.data) return {};
  if (matrix.column_stride == 1)
    return {matrix.data, offset, matrix.row_stride, rows.size(), columns.size()};
  return {matrix.data, offset, matrix.column_stride, columns.size(), rows.size()};
}

class Worker {
 public:
  static int64_t scratch_size(const Kernels& kernels, int64_t rows) {
    return (kChunk + rows) * kBlockVectors * kernels.lanes + kStripRows * kChunk;
  }

  Worker(const Product& product, const Kernels& kernels, float* scratch)
      : product_(product),
        kernels_(kernels),
        pitch_(kBlockVectors * kernels.lanes),
        strip_(scratch),
        panels_(strip_ + kStripRows * kChunk),
        sums_(panels_ + kChunk * pitch_) {}

  /// `next` is the block that this thread will likely take after it.
  void run(const Block& block, const Block& next) const {
    const Range all{0, product_.k};
    for (int64_t chunk = 0; chunk * kChunk < all.end; ++chunk) {
      const Range terms = all.piece(chunk, kChunk);
      const bool is_last = terms.end == all.end;
      const bool ends_slab = is_last || terms.end % kSlab == 0;
      pack_panels(terms, block.columns);
      AllAhead ahead{Ahead(), Ahead(),
                     is_last ? ahead_of(product_.b, all.piece(0, kChunk), next.columns)
                             : ahead_of(product_.b, all.piece(chunk + 1, kChunk), block.columns)};
      for (int64_t strip = 0; strip * kStripRows < block.rows.size(); ++strip) {
        const Range rows = block.rows.piece(strip, kStripRows);
        // With one chunk, a strip's sums are done with before the next strip's begin.
        float* const sums = sums_ + (all.end > kChunk ? strip * kStripRows * pitch_ : 0);
        if (is_last) {
          const Epilogue& epilogue = product_.epilogue;
          const float* const other = epilogue.residual ? epilogue.residual : epilogue.factor;
          ahead[0] = ahead_of({product_.c, product_.n, 1}, rows, block.columns);
          ahead[1] = ahead_of({other, product_.n, 1}, rows, block.columns);
        }
        const auto left = rows_of_a(rows, terms);
        kernels_.multiply({left.data, left.row_stride, rows.size(), terms.size(), panels_,
                           block.columns.size(), sums, pitch_, terms.begin % kSlab != 0},
                          ahead);
        if (ends_slab) kernels_.finish(output_of(rows, block.columns, terms, sums));
      }
    }
  }

 private:
  void pack_panels(Range terms, Range columns) const {
    const int64_t width = kPanelVectors * kernels_.lanes;
    for (int64_t panel = 0; panel * width < columns.size(); ++panel) {
      const Range part = columns.piece(panel, width);
      float* const to = panels_ + panel * kChunk * width;
      // The rest of a last vector is multiplied too, and subnormal leftovers would be slow.
      if (part.size() % kernels_.lanes != 0) std::fill_n(to, terms.size() * width, 0.0F);
      kernels_.pack(product_.b.from(terms.begin, part.begin), terms.size(), part.size(), to, width);
    }
  }

  split::Matrix<const float> rows_of_a(Range rows, Range terms) const {
    const split::Matrix<const float> part = product_.a.from(rows.begin, terms.begin);
    if (part.column_stride == 1) return part;
    kernels_.pack(part, rows.size(), terms.size(), strip_, kChunk);
    return {strip_, kChunk, 1};
  }

  Output output_of(Range rows, Range columns, Range terms, const float* sums) const {
    const int64_t offset = rows.begin * product_.n + columns.begin;
    Epilogue epilogue = terms.end == product_.k ? product_.epilogue : Epilogue();
    if (epilogue.bias) epilogue.bias += columns.begin;
    if (epilogue.factor) epilogue.factor += offset;
    if (epilogue.residual) epilogue.residual += offset;
    return {.sums = sums,
            .sums_pitch = pitch_,
            .rows = rows.size(),
            .columns = columns.size(),
            .c = product_.c + offset,
            .pitch = product_.n,
            .continues = terms.begin >= kSlab,
            .epilogue = epilogue};
  }

  const Product& product_;
  const Kernels& kernels_;
  int64_t pitch_;
  float* strip_;
  float* panels_;
  float* sums_;
};

}  // namespace

ChooseKernels* chosen_kernels() { return HOTOPS_FOR_ISA(chosen_isa(), product_kernels); }

void multiply(const Product& product, ChooseKernels* choose) {
  const Kernels kernels = choose();
  const int threads = threads_for_sums(product.m * product.n, product.k);
  const Blocks blocks(1, {product.m, kRowStep, kBlockRows},
                      {product.n, kernels.lanes, kBlockVectors * kernels.lanes}, threads);
  const int64_t own = Worker::scratch_size(kernels, blocks.most_rows());
  const c10::DataPtr scratch = c10::GetCPUAllocator()->allocate(sizeof(float) * threads * own);
  SharedRange work(blocks.count(), threads);
  on_threads(threads, [&](int thread) {
    const Worker worker(product, kernels, static_cast<float*>(scratch.get()) + thread * own);
    work.take(thread, [&](int64_t index) {
      worker.run(blocks[index], blocks[(index + 1) % blocks.count()]);
    });
  });
}

}  // namespace hotops::ops::matmul::cpu
