#pragma once

#include <vector>

#include "backends/cpu/products.h"

namespace synod::cpu {

// A page holds F16 numbers: for each head its keys [kPageRows, key_dim], then its values, unless
// they are part of the keys. Widths are padded with zeros to suit the kernels.
struct PageLayout {
  explicit PageLayout(const KvShape& shape);

  int key_dim;
  int value_dim;
  int value_stride;
  int64_t values_at;
  int64_t head_stride;
  int64_t page_stride;
};

// Attention over the paged cache, cut into tasks by cached head and by queries, and along the
// context when those are too few for the threads.
class Attention {
 public:
  Attention(ThreadPool& pool, const InstructionSet& isa, Products& products)
      : pool_(pool), isa_(isa), products_(products) {}

  void run(const op::Attention& op);
  void run(const op::LatentAttention& op);

 private:
  // Queries of one sequence that share a cached head. Query i of that head is in row i / group.
  struct Block {
    int head;
    int64_t first_query;
    int queries;
    int pages;
    int first_part;
    int parts;
    int first_result;  // where its parts leave theirs, if it has several
  };

  // A block's work on a range of its pages.
  struct Part {
    int block;
    int first_page;
    int end_page;
  };

  void store(const KvPages& cache, const RowMap& rows, Tensor k, Tensor v);
  void plan(const RowMap& rows, int heads, int64_t group);
  void attend(Tensor out, Tensor q, const KvPages& cache, const RowMap& rows, float scale);

  ThreadPool& pool_;
  const InstructionSet& isa_;
  Products& products_;
  std::vector<Block> blocks_;
  std::vector<Part> parts_;
  PageMemory scratch_;
  PageMemory results_;
  PageMemory absorbed_;
};

}  // namespace synod::cpu
