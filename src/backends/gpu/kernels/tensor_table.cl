// For a kernel that ops/tensor_table.h launches. A row of `table` holds its first group, the places of its tensors, and
// then its numbers.

// Declares `row`, and `part`, which counts the row's groups.
#define FIND_ROW()                               \
  int row = 0;                                   \
  for (int past = row_count; past - row > 1;) {  \
    const int middle = (row + past) / 2;         \
    if (table.at[middle * ROW_WORDS] <= GROUP) { \
      row = middle;                              \
    } else {                                     \
      past = middle;                             \
    }                                            \
  }                                              \
  const int part = (int)(GROUP - table.at[row * ROW_WORDS])

#define ROW_WORD(column) table.at[row * ROW_WORDS + 1 + (column)]

// A place is 8 times a distance in bytes, plus the number of the pointer that it is from.
#if IS_CUDA
#define MEMORY(n) memory0
#else
#define MEMORY(n)                                                            \
  (n < 4 ? (n < 2 ? (n < 1 ? memory0 : memory1) : n < 3 ? memory2 : memory3) \
         : (n < 6 ? (n < 5 ? memory4 : memory5) : n < 7 ? memory6 : memory7))
#endif
#define ROW_TENSOR(type, column) ((GLOBAL type*)(MEMORY((ROW_WORD(column) & 7)) + (ROW_WORD(column) >> 3)))
