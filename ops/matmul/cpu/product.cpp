// A product as calls of oneDNN's innermost kernel, which multiplies two small matrices in FP32 on
// one thread. The rest is done here, so that the bits do not depend on the thread count, and so
// that the kernel sees only a few shapes: libtorch generates code for each, and never frees it.
//
//   slab    the part of a that the threads pack together, and then all read
//   block   as many rows of b as the slab has columns, by up to 128 columns; a thread packs its own
//   tile    96 rows of the slab times a block; its sums stay in the cache until the epilogue
//   chunk   the 192 steps of K that the kernel sums in registers
//   panel   the columns of a block that the kernel takes at once
//
// Each thread takes one range of a slab's tiles, block by block.
#include "ops/matmul/cpu/product.h"

#include <ATen/native/CPUBlas.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "ops/common/cpu/threads.h"
#include "ops/common/integers.h"

namespace hotops::ops::matmul::cpu {
namespace {

using ops::cpu::Range;
using Matrix = split::Matrix<const float>;

/// Longer is faster, but a sum may take 256 roundings in all: those in a chunk, and one for each
/// further chunk of its slab and for each further slab.
constexpr int64_t kChunk = 192;
constexpr int64_t kTileRows = 16 * kRowStep;
constexpr int64_t kBlockColumns = 128;
constexpr int64_t kTilesPerThread = 8;      // With fewer, one more or less unbalances the threads.
constexpr int64_t kSlabDepth = 4 * kChunk;  // A block fits a second-level cache of 512 KB.
constexpr int64_t kSlabElements = 1 << 19;  // b is packed again for each slab, so slabs are tall.

class Slab {
 public:
  Slab(const Product& product, const Kernels& kernels, Range rows, Range depth, float* packed)
      : product_(product),
        kernels_(kernels),
        rows_(rows),
        depth_(depth),
        packed_(packed),
        panel_(4 * kernels.lanes),
        chunks_(ceil_div(depth.size(), kChunk)),
        row_tiles_(ceil_div(rows.size(), kTileRows)) {}

  void pack_share(int thread, int threads) const {
    const auto [first, last] = Range{0, row_tiles_ * chunks_}.part(thread, threads);
    for (int64_t i = first; i < last; ++i) {
      pack(product_.a, rows_.piece(i / chunks_, kTileRows), kRowStep,
           depth_.piece(i % chunks_, kChunk), packed_ + i * kTileRows * kChunk, kChunk);
    }
  }

  /// `block` has room for one block, and `sums` for one tile.
  void multiply_share(int thread, int threads, float* block, float* sums) const {
    // Blocks are whole panels, so their number changes no call of the kernel.
    const Range panels{0, ceil_div(product_.n, panel_)};
    const int64_t blocks = std::clamp(ceil_div(kTilesPerThread * threads, row_tiles_),
                                      ceil_div(product_.n, kBlockColumns), panels.size());
    const Range tiles = Range{0, row_tiles_ * blocks}.part(thread, threads);
    for (int64_t i = tiles.begin; i < tiles.end; ++i) {
      const int64_t tile = i % row_tiles_;
      const Range rows = rows_.piece(tile, kTileRows);
      const auto [first, last] = panels.part(i / row_tiles_, blocks);
      const Range columns{first * panel_, std::min(last * panel_, product_.n)};
      if (i == tiles.begin || tile == 0) pack_block(columns, block);
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        multiply_chunk(rows.size(), columns.size(), chunk,
                       packed_ + (tile * chunks_ + chunk) * kTileRows * kChunk,
                       block + chunk * kBlockColumns * kChunk, sums);
      }
      kernels_.finish(output_of(rows, columns, sums));
    }
  }

 private:
  /// Pads the copy with zeros, to a multiple of `row_step` rows and of kStep columns.
  void pack(Matrix from, Range rows, int64_t row_step, Range columns, float* to,
            int64_t pitch) const {
    if (rows.size() % row_step != 0 || columns.size() % kStep != 0)
      std::fill_n(to, round_up(rows.size(), row_step) * pitch, 0.0F);
    kernels_.pack(from.from(rows.begin, columns.begin), rows.size(), columns.size(), to, pitch);
  }

  void pack_block(Range columns, float* block) const {
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      for (int64_t panel = 0; panel * panel_ < columns.size(); ++panel) {
        pack(product_.b, depth_.piece(chunk, kChunk), kStep, columns.piece(panel, panel_),
             block + (chunk * kBlockColumns + panel * panel_) * kChunk, panel_);
      }
    }
  }

  Output output_of(Range rows, Range columns, const float* sums) const {
    const int64_t offset = rows.begin * product_.n + columns.begin;
    Epilogue epilogue = depth_.end == product_.k ? product_.epilogue : Epilogue();
    if (epilogue.bias) epilogue.bias += columns.begin;
    if (epilogue.factor) epilogue.factor += offset;
    if (epilogue.residual) epilogue.residual += offset;
    return {.sums = sums,
            .sums_pitch = kBlockColumns,
            .rows = rows.size(),
            .columns = columns.size(),
            .c = product_.c + offset,
            .pitch = product_.n,
            .continues = depth_.begin > 0,
            .epilogue = epilogue};
  }

  void multiply_chunk(int64_t rows, int64_t columns, int64_t chunk, const float* a, const float* b,
                      float* sums) const {
    const int64_t depth = round_up(depth_.piece(chunk, kChunk).size(), kStep);
    for (int64_t column = 0; column < columns; column += panel_) {
      const int64_t width = std::min(panel_, round_up(columns - column, kStep));
      // A short tile goes in halves, quarters and so on of a whole one.
      for (int64_t row = 0, height = kTileRows; row < rows; row += height) {
        while (row + height >= rows + kRowStep) height /= 2;
        at::native::cpublas::brgemm(height, width, depth, kChunk, panel_, kBlockColumns,
                                    /*add_C=*/chunk > 0, a + row * kChunk, b + column * kChunk,
                                    sums + row * kBlockColumns + column);
      }
    }
  }

  const Product& product_;
  const Kernels& kernels_;
  Range rows_;
  Range depth_;
  float* packed_;
  int64_t panel_;
  int64_t chunks_;
  int64_t row_tiles_;
};

/// The step that cuts `size` into the fewest pieces of at most `most`, and evenly.
int64_t even_step(int64_t size, int64_t most, int64_t multiple) {
  return round_up(ceil_div(size, ceil_div(size, most)), multiple);
}

}  // namespace

ChooseKernels* chosen_kernels() { return HOTOPS_FOR_ISA(ops::cpu::chosen_isa(), product_kernels); }

void multiply(const Product& product, ChooseKernels* choose) {
  const Kernels kernels = choose();
  const int64_t depth = even_step(product.k, kSlabDepth, kChunk);
  const int64_t height = even_step(product.m, kSlabElements / depth, kTileRows);
  // A multiply-add takes about a sixteenth as long as an element of a plain pass.
  const int threads = ops::cpu::threads_for(std::min(product.m, height) * product.n * depth / 16);
  const int64_t own = (depth + kTileRows) * kBlockColumns;
  const c10::DataPtr scratch =
      c10::GetCPUAllocator()->allocate(sizeof(float) * (height * depth + threads * own));
  auto* const packed = static_cast<float*>(scratch.get());

  for (int64_t i = 0; i * height < product.m; ++i) {
    for (int64_t j = 0; j * depth < product.k; ++j) {
      const Slab slab(product, kernels, Range{0, product.m}.piece(i, height),
                      Range{0, product.k}.piece(j, depth), packed);
      ops::cpu::on_threads(threads, [&](int thread) { slab.pack_share(thread, threads); });
      ops::cpu::on_threads(threads, [&](int thread) {
        float* const block = packed + height * depth + thread * own;
        slab.multiply_share(thread, threads, block, block + depth * kBlockColumns);
      });
    }
  }
}

}  // namespace hotops::ops::matmul::cpu
